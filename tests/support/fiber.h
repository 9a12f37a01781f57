#pragma once

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>

namespace sparseprep::test {

// A stack that a thread can switch to. A switch takes nanoseconds, where swapcontext makes a system
// call, and it keeps AddressSanitizer informed. Destroying a fiber does not unwind its stack.
class Fiber {
 public:
  // Represents the stack of whoever first calls SwitchTo on it.
  Fiber() = default;
  // The first switch to this fiber calls `body`, which must not return or throw.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Suspends this fiber, which must be running, until another one switches to it.
  void SwitchTo(Fiber& next);

 private:
  static void Start();
  [[noreturn]] void Resume();
  void FinishSwitch();

  std::function<void()> body_;
  std::unique_ptr<char[]> memory_;
  // Set until the fiber starts.
  std::unique_ptr<ucontext_t> entry_;
  std::array<void*, 5> jump_buffer_{};

  // For AddressSanitizer.
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* fake_stack_ = nullptr;
  Fiber* previous_ = nullptr;
};

}  // namespace sparseprep::test
