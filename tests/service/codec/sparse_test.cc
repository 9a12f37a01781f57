#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "service/codec/request.h"
#include "service/codec/tensor/tensor_decoder.h"
#include "service/codec/tensor/tensor_encoder.h"
#include "tests/service/messages.h"
#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"

namespace sparseprep::test {
namespace {

v1::Tensor EncodeTensor(const std::vector<int32_t>& elements, bool accept_sparse = true) {
  TensorFormat format;
  format.Accept(v1::ENCODING_UINT8);
  if (accept_sparse) format.Accept(v1::ENCODING_SPARSE);
  StrictAllocator allocator;
  v1::Batch batch;
  {
    WireWriter message;
    TensorEncoder(format, allocator)
        .AddIntegers(message, v1::Batch::kLengthsFieldNumber, Array<int32_t>(elements),
                     IdType::kInt32);
    EXPECT_TRUE(batch.ParseFromString(Flatten(std::move(message).Finish().value())));
  }
  EXPECT_EQ(allocator.counts().overruns, 0);
  return batch.lengths();
}

absl::StatusOr<std::vector<int32_t>> DecodeTensor(const v1::Tensor& tensor) {
  const Rope rope = SplitIntoChunks(tensor.SerializeAsString(), [] { return 1001; });
  StrictAllocator allocator;
  TensorDecoder decoder;
  EXPECT_TRUE(decoder.Merge(RopeView(rope), /*depth=*/0, allocator).ok());
  const absl::StatusOr<Array<int32_t>> elements = decoder.ToInt32s(allocator);
  if (!elements.ok()) return elements.status();
  return ToVector(*elements);
}

TEST(Sparse, RoundTripsAnyDensityAndUsesSparseFormOnlyIfSmaller) {
  RandomGenerator rng(1);
  int sparse_count = 0;
  for (int round = 0; round < 100; ++round) {
    std::vector<int32_t> elements(rng.UniformBetween(16384, 17000));
    const int64_t max_gap = 1 + rng.LogUniform(2000);
    const int64_t max_value = round % 2 == 0 ? 255 : INT32_MAX;
    for (int64_t i = rng.UniformBetween(0, 1); i < std::ssize(elements);
         i += rng.UniformBetween(1, max_gap)) {
      elements[i] = static_cast<int32_t>(rng.UniformBetween(1, max_value));
    }
    const v1::Tensor tensor = EncodeTensor(elements);
    ASSERT_EQ(DecodeTensor(tensor).value(), elements);
    EXPECT_LT(tensor.gaps().size(), elements.size() / 5);
    sparse_count += !tensor.gaps().empty();
  }
  EXPECT_GT(sparse_count, 20);
  EXPECT_LT(sparse_count, 100);
}

TEST(Sparse, CompressesZerosFiftyfoldOnlyIfSparseIsAccepted) {
  const std::vector<int32_t> zeros(1 << 16);
  EXPECT_LT(EncodeTensor(zeros).ByteSizeLong(), zeros.size() / 50);
  EXPECT_EQ(DecodeTensor(EncodeTensor(zeros)).value(), zeros);
  EXPECT_EQ(EncodeTensor(zeros, /*accept_sparse=*/false).raw().size(), zeros.size());
}

TEST(Sparse, RejectsGapCountThatDiffersFromElementCount) {
  v1::Tensor tensor = EncodeTensor(std::vector<int32_t>(1 << 16));
  tensor.mutable_raw()->pop_back();
  EXPECT_EQ(DecodeTensor(tensor).status().code(), absl::StatusCode::kInvalidArgument);
}

TEST(Sparse, IgnoresUnknownAcceptedEncodings) {
  const Rope request = SerializeRequest(ParseRequest("batches {} accept_encodings: [40, -1, 2]"));
  const TensorFormat format = ReadRequestHeader(request).value().reply_format;
  for (int encoding = 0; encoding < 32; ++encoding) {
    EXPECT_EQ(format.Accepts(encoding), encoding == v1::ENCODING_UINT8);
  }
}

}  // namespace
}  // namespace sparseprep::test
