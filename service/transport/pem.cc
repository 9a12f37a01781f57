#include "service/transport/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>

#include "core/base/status.h"
#include "sparseprep/keys.h"

namespace sparseprep {
namespace {

template <class T>
struct Pem {
  std::string text;
  // The first certificate or key in `text`.
  std::shared_ptr<T> first_object;
};

template <class... Parts>
absl::Status MakeInvalidFileError(const PemFile& file, const Parts&... cause) {
  ERR_clear_error();  // Otherwise gRPC would report these OpenSSL errors as its own.
  return MakeInvalidArgumentError(file.label, ": ", Quote(file.path), " ", cause...);
}

template <class T>
absl::StatusOr<Pem<T>> ReadPem(const PemFile& file, const char* object_name,
                               T* (*parse)(BIO*, T**, pem_password_cb*, void*), void (*free)(T*)) {
  const std::ifstream stream(file.path);
  if (!stream) {
    return absl::ErrnoToStatus(errno, absl::StrCat(file.label, ": cannot read ", Quote(file.path)));
  }
  Pem<T> pem{.text = (std::ostringstream() << stream.rdbuf()).str()};
  const std::unique_ptr<BIO, decltype(&BIO_free)> bio(BIO_new_mem_buf(pem.text.c_str(), -1),
                                                      BIO_free);
  // Without this, an encrypted key makes OpenSSL prompt for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  pem.first_object = {parse(bio.get(), nullptr, no_password, nullptr), free};
  if (pem.first_object == nullptr) {
    return MakeInvalidFileError(file, "has no ", object_name, " in PEM");
  }
  return pem;
}

absl::StatusOr<Pem<X509>> ReadCertificate(const PemFile& file) {
  return ReadPem(file, "certificate", PEM_read_bio_X509, X509_free);
}

}  // namespace

absl::StatusOr<TlsIdentity> ReadTlsIdentity(const PemFile& certificate, const PemFile& key) {
  SP_ASSIGN_OR_RETURN(const auto chain, ReadCertificate(certificate));
  SP_ASSIGN_OR_RETURN(const auto private_key, ReadPem(key, "unencrypted private key",
                                                      PEM_read_bio_PrivateKey, EVP_PKEY_free));
  if (X509_check_private_key(chain.first_object.get(), private_key.first_object.get()) != 1) {
    return MakeInvalidFileError(key, "is not the key of ", Quote(certificate.path));
  }
  if (X509_cmp_current_time(X509_get0_notAfter(chain.first_object.get())) < 0) {
    return MakeInvalidFileError(certificate, "has expired");
  }
  return TlsIdentity{.certificate = chain.text, .key = private_key.text};
}

absl::StatusOr<std::string> ReadCaCertificates(const PemFile& file) {
  SP_ASSIGN_OR_RETURN(const auto certificates, ReadCertificate(file));
  return certificates.text;
}

}  // namespace sparseprep
