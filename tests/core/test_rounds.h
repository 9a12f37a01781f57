#pragma once

#include <cstdlib>
#include <string>

namespace sparseprep::test {

// SPARSEPREP_TEST_ROUNDS=50 makes the property tests run 50 times as many requests.
inline int GetRoundCount() {
  const char* rounds = std::getenv("SPARSEPREP_TEST_ROUNDS");
  return rounds == nullptr ? 1 : std::stoi(rounds);
}

}  // namespace sparseprep::test
