#pragma once

#include <cstddef>

namespace sparseprep {

// A non-temporal store bypasses the cache, so it does not first read its cache line from memory.
enum class StoreMode { kCached, kNonTemporal };

// Large tensors use non-temporal stores, because most of their data is evicted before it is read.
inline StoreMode ChooseStoreMode(size_t tensor_bytes) {
  return tensor_bytes > size_t{4} << 20 ? StoreMode::kNonTemporal : StoreMode::kCached;
}

}  // namespace sparseprep
