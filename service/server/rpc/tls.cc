#include "service/server/rpc/tls.h"

#include "core/base/status.h"
#include "grpcpp/security/server_credentials.h"
#include "service/transport/pem.h"

namespace sparseprep {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> LoadServerCredentials(
    const TlsFiles& files) {
  if (!files.is_on()) return grpc::InsecureServerCredentials();
  if (files.certificate.empty() || files.key.empty()) {
    return MakeInvalidArgumentError("TLS needs both --tls-cert and --tls-key");
  }
  SP_ASSIGN_OR_RETURN(const TlsIdentity identity,
                      ReadTlsIdentity({"--tls-cert", files.certificate}, {"--tls-key", files.key}));
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back(
      {.private_key = identity.key, .cert_chain = identity.certificate});
  if (!files.client_ca.empty()) {
    SP_ASSIGN_OR_RETURN(options.pem_root_certs,
                        ReadCaCertificates({"--tls-client-ca", files.client_ca}));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

}  // namespace sparseprep
