#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <optional>
#include <string>

#include "sparseprep/engine.h"
#include "sparseprep/error_location.h"
#include "tests/support/compare.h"

namespace sparseprep::test {

// Returns the integer that follows `label` in `text`, or nullopt if `text` lacks `label`.
inline std::optional<int64_t> ParseIndexAfter(const std::string& text, const std::string& label) {
  const size_t offset = text.find(label);
  if (offset == std::string::npos) return std::nullopt;
  return std::stoll(text.substr(offset + label.size()));
}

// Checks that the location of `status` has exactly the batch, key and row that its message names.
inline testing::AssertionResult LocationMatchesMessage(const absl::Status& status) {
  const std::string message(status.message());
  const auto [batch, key, row] = GetErrorLocation(status);
  const char* row_label = message.contains("\", sample ") ? "\", sample " : "\", row ";
  if (batch ==
          (message.starts_with("batch ") ? ParseIndexAfter(message, "batch ") : std::nullopt) &&
      (key ? message.contains("key " + Quote(*key)) : !message.contains("key \"")) &&
      row == ParseIndexAfter(message, row_label)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the location differs from the message in " << status;
}

// Provides a valid request, which each test makes invalid in one way.
class InvalidRequestTest : public testing::Test {
 protected:
  static Batch MakeValidBatch() {
    return {.keys = {"user", "ad"},
            .lengths = {2, 1, 1, 0, 3},
            .values = Array<int64_t>{70, 900, 3, 4, 5, 6, 9},
            .strides = Array<int32_t>{2, 3},
            .inverse_indices = Array<int32_t>{0, 1, 1, 0, 0, 1, 2, 2}};
  }

  void SetUp() override { ASSERT_EQ(GetStatus(), absl::OkStatus()); }

  absl::Status GetStatus() const { return CompileAndRun(Engine(), request).status(); }

  testing::AssertionResult IsRejectedWith(std::initializer_list<std::string> substrings) const {
    const absl::Status status = GetStatus();
    if (!absl::IsInvalidArgument(status)) return testing::AssertionFailure() << "got " << status;
    for (const std::string& substring : substrings) {
      if (std::string(status.message()).contains(substring)) continue;
      return testing::AssertionFailure() << status << " does not contain " << substring;
    }
    return LocationMatchesMessage(status);
  }

  Partition& partition() { return std::get<Partition>(plan.stages.back()); }

  Request request{.plan = {.tables = {{"user", 1000}, {"ad", 10}},
                           .stages = {Merge{}, Expand{}, Partition{.shards = 2}}},
                  .batches = {MakeValidBatch(), MakeValidBatch()}};
  Plan& plan = request.plan;
  Batch& second_batch = request.batches[1];
};

}  // namespace sparseprep::test
