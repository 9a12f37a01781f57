#pragma once

#include <cstdint>

#include "service/codec/request.h"
#include "service/codec/wire/rope.h"

namespace sparseprep {

// Small requests have reserved memory and a reserved worker, which large requests cannot use.
enum class SizeClass { kLarge, kSmall };

inline constexpr int64_t kMaxSmallRequestBytes = int64_t{256} << 10;

// Pass `request` to classify its work rather than its message's memory: a short message may refer
// to large tensors in shared memory.
inline SizeClass ClassifyRequestSize(int64_t message_bytes, const Rope* request = nullptr) {
  const bool large =
      message_bytes > kMaxSmallRequestBytes || (request != nullptr && UsesSharedMemory(*request));
  return large ? SizeClass::kLarge : SizeClass::kSmall;
}

}  // namespace sparseprep
