#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class ServerCredentials;
}

namespace sparseprep {

// Paths of PEM files, which are read once. TLS is off if all are empty.
struct TlsFiles {
  // The server's own certificate, followed by any intermediate certificates.
  std::string certificate;
  std::string key;
  // If set, each client must present a certificate signed by one of these CA certificates.
  std::string client_ca;

  bool is_on() const { return !certificate.empty() || !key.empty() || !client_ca.empty(); }
  const char* Describe() const {
    if (!client_ca.empty()) return "mutual";
    return is_on() ? "on" : "off";
  }
};

// An error names the missing or invalid file and the cause. gRPC itself would fail to start, or
// fail every handshake, with no explanation.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadServerCredentials(
    const TlsFiles& files);

}  // namespace sparseprep
