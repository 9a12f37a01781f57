#pragma once

namespace sparseprep::test {

// Simulates a write by another process, which ThreadSanitizer would not observe.
template <class T>
[[gnu::no_sanitize_thread, gnu::noinline]] void WriteUninstrumented(volatile T* address, T value) {
  *address = value;
}

}  // namespace sparseprep::test
