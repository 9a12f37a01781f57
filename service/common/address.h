#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace sparseprep {

// A server's listen address: HOST:PORT, with an IPv6 host in brackets, or unix:PATH.
class Address {
 public:
  static absl::StatusOr<Address> Parse(const std::string& text);

  bool is_unix() const { return !path_.empty(); }
  const std::string& path() const { return path_; }
  // Returns the host without the brackets of an IPv6 address.
  std::string host() const;
  int port() const { return port_; }
  std::string ToString() const;

  // Returns a copy with `port`, such as the ephemeral port that a listener on port 0 was assigned.
  Address WithPort(int port) const;

 private:
  Address() = default;

  std::string host_;
  int port_ = 0;
  std::string path_;
};

}  // namespace sparseprep
