// Injects the faults of misbehaving clients and networks.
#pragma once

#include <chrono>
#include <string>

#include "tests/support/cases.h"

namespace sparseprep::soak {

enum class StallPhase { kSending, kReading };

// Starts a call, then for `duration` does not send the request (kSending) or read the response
// (kReading). Retries while the server is overloaded. Returns whether the server cancelled the
// call.
bool StallCall(const std::string& address, const test::Request& request, StallPhase phase,
               std::chrono::seconds duration);

// Shuts down one of this process's connections to loopback `port`, even if it has calls in flight.
// `connection_index` is taken modulo the connection count. Returns whether there was a connection.
bool DropConnection(int port, size_t connection_index);

}  // namespace sparseprep::soak
