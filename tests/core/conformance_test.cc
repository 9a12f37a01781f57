// Compares the reference and the engine with outputs recorded from the FBGEMM and Caffe2 operators.

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/cases.h"
#include "tests/support/compare.h"
#include "tests/support/reference.h"

namespace sparseprep::test {
namespace {

struct CaseFile {
  std::string name;
  std::string path;  // relative to the project's root
  size_t case_count = 0;
  bool optional = false;
};

void PrintTo(const CaseFile& file, std::ostream* out) { *out << file.name; }

class ConformanceTest : public testing::TestWithParam<CaseFile> {
 protected:
  void SetUp() override {
    const auto path = std::filesystem::path(SPARSEPREP_SOURCE_DIR) / GetParam().path;
    if (GetParam().optional && !exists(path)) GTEST_SKIP() << path << " is absent";
    cases = LoadCases(path);
    ASSERT_EQ(cases.size(), GetParam().case_count);
  }

  static void ExpectEngineMatches(const Case& example) {
    // The files contain only the tensors, so the other fields, such as strides, come from the
    // reference.
    ExpectedResult expected = RunReference(example.request);
    ASSERT_TRUE(std::holds_alternative<ReferenceOutput>(expected)) << example.name;
    std::get<ReferenceOutput>(expected).tensors = example.expected;
    EXPECT_EQ(FindDifferenceOnAnyEngine(example.request, expected), "")
        << example.name << "\n"
        << DescribeRequest(example.request);
  }

  std::vector<Case> cases;
};

TEST_P(ConformanceTest, ReferenceMatchesBaseline) {
  for (const Case& example : cases) {
    const ExpectedResult result = RunReference(example.request);
    const auto* output = std::get_if<ReferenceOutput>(&result);
    ASSERT_NE(output, nullptr) << example.name << ": " << std::get<ExpectedError>(result).reason;
    EXPECT_EQ(FindDifference(output->tensors, example.expected), "") << example.name;
  }
}

TEST_P(ConformanceTest, EngineMatchesBaseline) {
  for (const Case& example : cases) ExpectEngineMatches(example);
}

TEST_P(ConformanceTest, EngineMatchesBaselineWithNarrowIdStorage) {
  for (Case& example : cases) {
    for (Batch& batch : example.request.batches) {
      batch.values = StoreIds(Widen(batch.values), /*prefer_narrow=*/true);
    }
    ExpectEngineMatches(example);
  }
}

INSTANTIATE_TEST_SUITE_P(, ConformanceTest,
                         testing::Values(CaseFile{"Fbgemm", "tests/conformance/fbgemm.jsonl", 224},
                                         CaseFile{"Caffe2", "tests/conformance/caffe2.jsonl", 40},
                                         CaseFile{"RealData", "../shared/data/real_cases.jsonl", 2,
                                                  true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sparseprep::test
