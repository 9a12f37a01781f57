#include "tests/support/warp_emulator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sparseprep::test {

std::string WarpEmulator::Run(int32_t word_count, const std::function<void()>& kernel) {
  if (fibers_.front() == nullptr) {
    for (auto& fiber : fibers_) fiber = std::make_unique<Fiber>([this] { RunLane(); });
    std::ranges::iota(order_, 0);
  }
  kernel_ = &kernel;
  word_count_ = word_count;
  if (word_count > std::ssize(words_)) words_.resize(word_count);
  first_epoch_of_run_ = ++epoch_;
  pending_votes_ = 0;
  ShuffleLanes();
  caller_.SwitchTo(*fibers_[lane()]);
  // After an error, the lanes are suspended inside the kernel.
  if (!error_.empty()) fibers_ = {};
  return std::exchange(error_, {});
}

uint32_t WarpEmulator::Ballot(bool predicate, Location location) {
  pending_votes_ |= static_cast<uint32_t>(predicate) << lane();
  Arrive(location.line(), /*orders_memory=*/false);
  return votes_;
}

void WarpEmulator::Sync(Location location) {
  if (skip_barrier && skip_barrier(location)) return;
  Arrive(location.line(), /*orders_memory=*/true);
}

int32_t& WarpEmulator::AccessWord(int32_t word, Access access) {
  if (word < 0 || word >= word_count_) Fail("out-of-bounds access to shared word ", word);
  SharedWord& shared = words_[word];
  if (access != kStore && shared.epoch < first_epoch_of_run_) {
    Fail("read of uninitialized shared word ", word);
  }
  if (std::exchange(shared.epoch, epoch_) != epoch_) shared.lanes = {};
  const uint32_t lane_bit = uint32_t{1} << lane();
  const uint32_t conflicts = shared.lanes[kStore] | (access == kLoad ? 0 : shared.lanes[kLoad]) |
                             (access == kAtomic ? 0 : shared.lanes[kAtomic]);
  if ((conflicts & ~lane_bit) != 0) Fail("data race on shared word ", word);
  shared.lanes[access] |= lane_bit;
  return shared.value;
}

void WarpEmulator::RunLane() {
  while (true) {
    (*kernel_)();
    Arrive(/*line=*/0, /*orders_memory=*/false);
  }
}

void WarpEmulator::Arrive(uint32_t line, bool orders_memory) {
  if (position_ == 0) barrier_line_ = line;
  if (line != barrier_line_) Fail("lanes diverged at line ", std::max(line, barrier_line_));
  Fiber& current = *fibers_[lane()];
  if (++position_ == cuda::kWarpSize) {
    if (line == 0) return current.SwitchTo(caller_);
    votes_ = std::exchange(pending_votes_, 0);
    epoch_ += orders_memory;
    ShuffleLanes();
  }
  if (Fiber& next = *fibers_[lane()]; &next != &current) current.SwitchTo(next);
}

void WarpEmulator::ShuffleLanes() {
  std::ranges::shuffle(order_, random_);
  position_ = 0;
}

void WarpEmulator::Fail(const char* message, int64_t value) {
  error_ = absl::StrCat(message, value);
  fibers_[lane()]->SwitchTo(caller_);
}

}  // namespace sparseprep::test
