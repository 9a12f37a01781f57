// Reads and validates PEM files. An error names the file and the cause, whereas gRPC would only
// fail to start, or fail every handshake.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace sparseprep {

struct PemFile {
  // Identifies the file in error messages, for example by its flag.
  const char* label;
  std::string path;
};

// An unexpired certificate chain and its private key, as PEM text.
struct TlsIdentity {
  std::string certificate;
  std::string key;
};

absl::StatusOr<TlsIdentity> ReadTlsIdentity(const PemFile& certificate, const PemFile& key);

absl::StatusOr<std::string> ReadCaCertificates(const PemFile& file);

}  // namespace sparseprep
