// This file is compiled without sanitizers: they would treat each jump as unwinding a stack.
#include "tests/support/fiber.h"

#include <cstdlib>
#include <utility>

// AddressSanitizer defines these if it is linked.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_start_switch_fiber(void**, const void*,
                                                                              size_t);
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_finish_switch_fiber(void*, const void**,
                                                                               size_t*);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace sparseprep::test {
namespace {

// Not a multiple of the page size, so that the stacks use different cache sets.
constexpr size_t kFiberStackBytes = (size_t{64} << 10) + 1088;

thread_local Fiber* starting_fiber;

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)),
      memory_(std::make_unique_for_overwrite<char[]>(kFiberStackBytes)),
      entry_(std::make_unique<ucontext_t>()),
      stack_(memory_.get()),
      stack_bytes_(kFiberStackBytes) {
  getcontext(entry_.get());
  entry_->uc_stack = {.ss_sp = memory_.get(), .ss_size = kFiberStackBytes};
  makecontext(entry_.get(), &Start, 0);
}

void Fiber::SwitchTo(Fiber& next) {
  next.previous_ = this;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
  }
  if (__builtin_setjmp(jump_buffer_.data()) == 0) next.Resume();
  FinishSwitch();
}

void Fiber::Start() {
  Fiber& fiber = *starting_fiber;
  fiber.entry_.reset();
  fiber.FinishSwitch();
  fiber.body_();
  std::abort();
}

// A function cannot call both __builtin_setjmp and __builtin_longjmp.
[[gnu::noinline]] void Fiber::Resume() {
  if (entry_ == nullptr) __builtin_longjmp(jump_buffer_.data(), 1);
  starting_fiber = this;
  setcontext(entry_.get());
  std::abort();
}

void Fiber::FinishSwitch() {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  __sanitizer_finish_switch_fiber(fake_stack_, &previous_->stack_, &previous_->stack_bytes_);
}

}  // namespace sparseprep::test
