#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <source_location>
#include <string>
#include <vector>

#include "core/cuda/kernels/primitives.h"
#include "tests/support/fiber.h"

namespace sparseprep::test {

// Runs a kernel on the 32 lanes of one warp, and implements the `Warp` of core/cuda/kernels. Each
// lane is a fiber that runs until its next Ballot or Sync, in an order that is shuffled every time.
//
// As on a GPU, only Sync orders accesses to shared memory. The emulator reports any two that it
// does not order, whichever lane ran first; an access out of bounds; a load of a word that was not
// written; and lanes that do not reach the same barrier. Not thread-safe.
class WarpEmulator {
 public:
  using Location = std::source_location;

  // Calls `kernel` on each lane, with `word_count` words of shared memory. Returns the first error,
  // or an empty string.
  std::string Run(int32_t word_count, const std::function<void()>& kernel);

  int lane() const { return order_[position_]; }
  uint32_t Ballot(bool predicate, Location location = Location::current());
  void Sync(Location location = Location::current());

  int32_t Load(int32_t word) { return AccessWord(word, kLoad); }
  void Store(int32_t word, int32_t value) { AccessWord(word, kStore) = value; }
  void AtomicIncrement(int32_t word) { ++AccessWord(word, kAtomic); }
  void AtomicOr(int32_t word, uint32_t bits) {
    AccessWord(word, kAtomic) |= static_cast<int32_t>(bits);
  }

  // If set, a Sync for which this returns true does nothing, as if it had been removed.
  std::function<bool(const Location&)> skip_barrier;

 private:
  enum Access { kLoad, kStore, kAtomic };

  struct SharedWord {
    int32_t value;
    // The epoch of the last access, and the lanes that made each kind of access in it.
    uint64_t epoch;
    std::array<uint32_t, 3> lanes;
  };

  int32_t& AccessWord(int32_t word, Access access);
  void RunLane();
  // Returns when all lanes have arrived at `line`, which is 0 for the end of the kernel.
  void Arrive(uint32_t line, bool orders_memory);
  void ShuffleLanes();
  void Fail(const char* message, int64_t value);

  Fiber caller_;
  std::array<std::unique_ptr<Fiber>, cuda::kWarpSize> fibers_;
  std::array<int, cuda::kWarpSize> order_{};
  // The running lane's index in `order_`.
  int position_ = 0;
  std::mt19937_64 random_{std::mt19937_64::default_seed};

  const std::function<void()>* kernel_ = nullptr;
  uint32_t barrier_line_ = 0;
  uint32_t pending_votes_ = 0;
  uint32_t votes_ = 0;

  std::vector<SharedWord> words_;
  int32_t word_count_ = 0;
  // Each Sync and each Run starts an epoch.
  uint64_t epoch_ = 0;
  uint64_t first_epoch_of_run_ = 0;
  std::string error_;
};

}  // namespace sparseprep::test
