#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace sparseprep {

// A limit that the tasks of one run share. Views, dictionaries and run-end encoding let a small
// table describe any amount of data, so the table's own size does not bound the work.
class ByteBudget {
 public:
  // `subject` names what is counted, such as "the text that extract reads".
  ByteBudget(int64_t limit, const char* subject)
      : limit_(limit), remaining_(limit), subject_(subject) {}

  int64_t remaining() const { return remaining_.load(std::memory_order_relaxed); }

  // Returns whether the total is still within the limit.
  bool Consume(int64_t bytes) {
    return remaining_.fetch_sub(bytes, std::memory_order_relaxed) >= bytes;
  }

  [[gnu::cold]] absl::Status MakeError() const {
    return absl::ResourceExhaustedError(absl::StrCat(
        subject_, " would take more than the limit of ", limit_, " bytes; send fewer rows"));
  }

 private:
  const int64_t limit_;
  std::atomic<int64_t> remaining_;
  const char* subject_;
};

}  // namespace sparseprep
