#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "service/common/address.h"
#include "service/common/file_descriptor.h"

namespace sparseprep::test {

// Returns the value of a series, such as `sparseprep_requests_total{status="OK"}`, from a metrics
// endpoint on 127.0.0.1.
inline std::optional<double> ScrapeMetric(const std::string& address, const std::string& series) {
  const sockaddr_in socket_address{.sin_family = AF_INET,
                                   .sin_port = htons(Address::Parse(address)->port()),
                                   .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const FileDescriptor connection(socket(AF_INET, SOCK_STREAM, 0));
  constexpr std::string_view kHttpRequest = "GET /metrics HTTP/1.0\r\n\r\n";
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&socket_address),
              sizeof(socket_address)) != 0 ||
      write(connection.get(), kHttpRequest.data(), kHttpRequest.size()) < 0) {
    return std::nullopt;
  }
  std::string response;
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = read(connection.get(), buffer.data(), buffer.size())) > 0;) {
    response.append(buffer.data(), size);
  }
  const size_t line_offset = response.find("\n" + series + " ");
  if (line_offset == std::string::npos) return std::nullopt;
  return std::stod(response.substr(line_offset + series.size() + 2));
}

}  // namespace sparseprep::test
