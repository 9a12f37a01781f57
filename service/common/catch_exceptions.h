#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace sparseprep {

// Calls `function`, which returns a Status or StatusOr, and converts exceptions to errors, so that
// an exception fails one request instead of terminating the process.
template <class Function>
auto CatchExceptions(Function function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server has too little memory for this request");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace sparseprep
