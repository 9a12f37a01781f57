// What every function of the module needs around work that runs without the GIL.
#pragma once

#include <unistd.h>

#include <optional>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "python/bindings/fork_guard.h"
#include "python/bindings/python_api.h"
#include "sparseprep/error_location.h"

namespace sparseprep {

// Releases the GIL for its lifetime.
class GilRelease {
 public:
  GilRelease() : thread_state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    try {
      PyEval_RestoreThread(thread_state_);
    } catch (...) {
      // During shutdown, Python before 3.14 ends a daemon thread here by unwinding its stack, which
      // would release Python objects without the GIL. This thread waits for the exit instead.
      while (true) pause();
    }
  }

 private:
  PyThreadState* thread_state_;
};

// Returns `function()`, during which `fork` waits. The forking thread holds the GIL, so `function`
// must not drop the last reference to an Arrow array, whose release callback may acquire it.
template <class Function>
auto RunWithoutGil(Function function) {
  std::optional<ForkBlocker> fork_blocker(std::in_place);
  const GilRelease release;
  const absl::Cleanup unblock_fork = [&] { fork_blocker.reset(); };
  return function();
}

inline nb::str ToText(std::string_view text) {
  // A message may quote a name that was truncated inside a character.
  return nb::steal<nb::str>(
      StealOrThrow(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")).release());
}

// A failure is returned and not thrown, so that the Python layer creates every exception.
inline nb::tuple DescribeFailure(const absl::Status& failure) {
  const ErrorLocation location = GetErrorLocation(failure);
  const auto to_integer = [](std::optional<int64_t> index) -> nb::object {
    return index ? nb::object(nb::int_(*index)) : nb::none();
  };
  return nb::make_tuple(
      failure.raw_code(), ToText({failure.message().data(), failure.message().size()}),
      to_integer(location.batch), location.key ? nb::object(ToText(*location.key)) : nb::none(),
      to_integer(location.row));
}

}  // namespace sparseprep
