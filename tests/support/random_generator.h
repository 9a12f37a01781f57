#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <span>
#include <utility>
#include <vector>

namespace sparseprep::test {

// A seeded random number generator. It uses no standard distributions, because their output differs
// between standard libraries.
class RandomGenerator {
 public:
  // The n-th byte of `perturbations` is added to the n-th random number. A fuzzer that mutates one
  // byte therefore changes one choice, and `seed` alone determines the choices after the last byte.
  explicit RandomGenerator(uint64_t seed, std::span<const uint8_t> perturbations = {})
      : engine_(seed), perturbations_(perturbations) {}

  uint64_t NextBits() {
    return engine_() +
           (next_perturbation_ < perturbations_.size() ? perturbations_[next_perturbation_++] : 0);
  }

  // Returns true with probability 1 / denominator.
  bool BernoulliOneIn(int64_t denominator) { return UniformBelow(denominator) == 0; }

  // Returns a value in [0, limit).
  int64_t UniformBelow(int64_t limit) { return NextBits() % static_cast<uint64_t>(limit); }

  // Returns a value in [low, high].
  int64_t UniformBetween(int64_t low, int64_t high) { return low + UniformBelow(high - low + 1); }

  // Returns a value in [1, high], with every order of magnitude about equally likely.
  int64_t LogUniform(int64_t high) {
    const int64_t shift = UniformBelow(std::bit_width(static_cast<uint64_t>(high)));
    return 1 + UniformBelow(high >> shift);
  }

  template <class T = int64_t>
  T Choose(std::initializer_list<std::type_identity_t<T>> choices) {
    return choices.begin()[UniformBelow(std::ssize(choices))];
  }

  template <class T>
  void Shuffle(std::vector<T>& items) {
    for (int64_t last = 1; last < std::ssize(items); ++last) {
      std::swap(items[last], items[UniformBetween(0, last)]);
    }
  }

 private:
  std::mt19937_64 engine_;
  std::span<const uint8_t> perturbations_;
  size_t next_perturbation_ = 0;
};

}  // namespace sparseprep::test
