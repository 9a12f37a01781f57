#include "service/common/address.h"

#include <sys/un.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sparseprep/keys.h"

namespace sparseprep {
namespace {

constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  Address address;
  if (absl::string_view path = text; absl::ConsumePrefix(&path, "unix:")) {
    if (absl::StartsWith(path, "///")) path.remove_prefix(2);
    // A gRPC client reads the address as a URI, in which these characters would change the path.
    if (path.empty() || path.size() > kMaxPathBytes || path.find_first_of("?#%") != path.npos) {
      return absl::InvalidArgumentError(absl::StrCat(Quote(text), " needs a path of 1 to ",
                                                     kMaxPathBytes, " bytes with no ?, # or %"));
    }
    address.path_ = std::string(path);
    return address;
  }
  const size_t colon = text.rfind(':');
  address.host_ = text.substr(0, colon);
  const bool bracketed = address.host_.starts_with('[') && address.host_.ends_with(']');
  if (colon == std::string::npos || address.host_.empty() ||
      (!bracketed && absl::StrContains(address.host_, ':')) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port_) || address.port_ < 0 ||
      address.port_ > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not an address such as 127.0.0.1:50051 or [::1]:50051"));
  }
  return address;
}

std::string Address::host() const {
  return host_.starts_with('[') ? host_.substr(1, host_.size() - 2) : host_;
}

std::string Address::ToString() const {
  return is_unix() ? absl::StrCat("unix:", path_) : absl::StrCat(host_, ":", port_);
}

Address Address::WithPort(int port) const {
  Address address = *this;
  address.port_ = port;
  return address;
}

}  // namespace sparseprep
