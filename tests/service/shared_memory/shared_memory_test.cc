// Tests requests in shared memory without a socket or gRPC, so that sanitizers cover all the code.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "service/common/file_descriptor.h"
#include "service/server/processor/processor.h"
#include "service/shared_memory/request_memory.h"
#include "tests/service/messages.h"
#include "tests/support/random_generator.h"
#include "tests/support/strict_allocator.h"
#include "tests/support/uninstrumented_write.h"

namespace sparseprep::test {
namespace {

constexpr size_t kRowCount = 2048;
constexpr size_t kIdCount = 4 * kRowCount;
constexpr size_t kIdsOffset = kRowCount * sizeof(int64_t);
constexpr size_t kInverseOffset = kIdsOffset + kIdCount * sizeof(int64_t);
constexpr size_t kInputBytes = kInverseOffset + kRowCount * sizeof(int64_t);

std::shared_ptr<const Segment> MakeSegment(size_t size) {
  const FileDescriptor file(memfd_create("test", MFD_ALLOW_SEALING));
  EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  return Segment::Map(file.get(), size).value();
}

std::span<int64_t> ViewAsInt64(const Segment& segment) {
  const std::span<char> bytes = segment.Slice(0, segment.size()).value();
  return {reinterpret_cast<int64_t*>(bytes.data()), bytes.size() / sizeof(int64_t)};
}

void SetSharedRange(v1::Tensor& tensor, uint64_t offset, uint64_t size) {
  tensor.set_dtype(v1::DTYPE_INT64);
  tensor.mutable_shared()->set_offset(offset);
  tensor.mutable_shared()->set_size(size);
}

// Reinterprets the first half of the ids' bytes as int32 ids, and the second half as their weights.
v1::ProcessRequest MakeNarrowWeightedRequest(v1::ProcessRequest request) {
  constexpr size_t kBytes = kIdCount * sizeof(int32_t);
  for (v1::Batch& batch : *request.mutable_batches()) {
    SetSharedRange(*batch.mutable_values(), kIdsOffset, kBytes);
    batch.mutable_values()->set_encoding(v1::ENCODING_INT32);
    SetSharedRange(*batch.mutable_weights(), kIdsOffset + kBytes, kBytes);
    batch.mutable_weights()->set_dtype(v1::DTYPE_FLOAT32);
  }
  return request;
}

class SharedMemory : public testing::Test {
 protected:
  SharedMemory() {
    const std::span<int64_t> words = ViewAsInt64(*input_);
    std::ranges::fill(words.first(kRowCount), kIdCount / kRowCount);
    std::iota(words.begin() + kRowCount, words.end() - kRowCount, 0);
    std::iota(words.end() - kRowCount, words.end(), 0);
  }

  v1::ProcessRequest MakeSharedRequest(const std::string& stages) {
    v1::ProcessRequest request = ParseRequest("plan {tables {key: 'a' value: 8192} " + stages +
                                              "} batches {keys: 'a' strides {int32s: 2048}}");
    v1::Batch& batch = *request.mutable_batches(0);
    SetSharedRange(*batch.mutable_lengths(), 0, kIdsOffset);
    SetSharedRange(*batch.mutable_values(), kIdsOffset, kInverseOffset - kIdsOffset);
    SetSharedRange(*batch.mutable_inverse_indices(), kInverseOffset, kInputBytes - kInverseOffset);
    request.set_input_segment(processor_.segments().Add(input_).value());
    request.set_output_segment(processor_.segments().Add(output_).value());
    return request;
  }

  absl::StatusOr<Rope> Process(const v1::ProcessRequest& request) {
    RequestStats stats;
    return processor_.Process(SerializeRequest(request), stats);
  }

  std::shared_ptr<const Segment> input_ = MakeSegment(kInputBytes);
  std::shared_ptr<const Segment> output_ = MakeSegment(1 << 20);
  const std::shared_ptr<StrictAllocator> allocator_ = std::make_shared<StrictAllocator>();
  Processor processor_{{.engine = {.allocator = allocator_}, .max_shared_bytes = 2 * kInputBytes}};
};

TEST_F(SharedMemory, RejectsRangesOutsideSegment) {
  EXPECT_TRUE(input_->Slice(kInputBytes, 0).ok());
  for (const auto& [offset, size] : {std::pair<uint64_t, uint64_t>{0, kInputBytes + 1},
                                     {kInputBytes + 1, 0},
                                     {8, UINT64_MAX - 7},
                                     {UINT64_MAX - 7, 16}}) {
    EXPECT_FALSE(input_->Slice(offset, size).ok()) << offset << " " << size;
  }
}

TEST_F(SharedMemory, OverlappingTensorsCountTowardsTheLimit) {
  v1::ProcessRequest request = MakeSharedRequest("stages {merge {}}");
  *request.add_batches() = request.batches(0);
  EXPECT_TRUE(Process(request).ok());
  *request.add_batches() = request.batches(0);
  const absl::Status status = Process(request).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_TRUE(IsSharedTensorsTooLargeError(status));
  // The same code and message without the payload must not match.
  EXPECT_FALSE(IsSharedTensorsTooLargeError(absl::Status(status.code(), status.message())));
  EXPECT_TRUE(absl::StrContains(status.message(), "shared tensors are larger than the limit"));
}

TEST_F(SharedMemory, SegmentIsUnmappedWhenLastReplyReleasesIt) {
  v1::ProcessRequest request = MakeSharedRequest("");
  request.clear_output_segment();
  Rope rope = Process(request).value();
  const std::weak_ptr<const Segment> weak_segment = std::exchange(input_, nullptr);
  processor_.segments().Remove(request.input_segment());

  EXPECT_EQ(Process(request).status().code(), absl::StatusCode::kFailedPrecondition);
  v1::ProcessResponse reply;
  ASSERT_TRUE(reply.ParseFromString(Flatten(rope)));
  std::vector<int64_t> ids(kIdCount);
  std::ranges::iota(ids, 0);
  EXPECT_EQ(reply.batch().values().raw(), ToRawBytes(ids));
  rope.clear();
  EXPECT_TRUE(weak_segment.expired());
}

TEST_F(SharedMemory, ConcurrentSegmentWritesAffectOnlyThatRequest) {
  std::vector<v1::ProcessRequest> requests;
  constexpr char kPartitionWithPlacement[] =
      "stages {partition {shards: 3 placement {key: 'a' value {values: [2, 0]}} "
      "boundaries {key: 'a' value {values: [0, 100, 8192]}}}}";
  for (const char* stages : {
           "",
           "stages {partition {shards: 8 positions: true permutation: true}}",
           "stages {expand {}} stages {partition {shards: 67 out_of_range: OUT_OF_RANGE_SPREAD}}",
           "stages {hash {}} stages {partition {shards: 3 by: BY_MODULO}}",
           "stages {bounds {on_error: ON_ERROR_DROP}} stages {partition {shards: 4}}",
           "stages {bounds {on_error: ON_ERROR_DROP}} stages {truncate {limit: 3}}",
           "stages {dedup {}}",
           "stages {partition {shards: 1}}",
           "stages {merge {}} stages {expand {}} stages {partition {shards: 8}}",
           kPartitionWithPlacement,
       }) {
    v1::ProcessRequest wide = MakeSharedRequest(stages);
    wide.set_offsets(true);
    if (absl::StrContains(stages, "merge")) *wide.add_batches() = wide.batches(0);
    requests.insert(requests.end(), {wide, MakeNarrowWeightedRequest(wide)});
  }
  for (const auto& request : requests) ASSERT_EQ(Process(request).status(), absl::OkStatus());

  const std::span<int64_t> input = ViewAsInt64(*input_);
  const std::span<int64_t> output = ViewAsInt64(*output_).first(4 * kIdCount);
  const std::vector<int64_t> original = ToVector(input);
  const std::jthread client([&](const std::stop_token& stop) {
    for (RandomGenerator rng(1); !stop.stop_requested();) {
      const int64_t index = rng.UniformBetween(0, std::ssize(input) - 1);
      const int64_t random_value = rng.UniformBetween(-1, 1) * rng.LogUniform(int64_t{1} << 62);
      WriteUninstrumented(&input[index], random_value);
      WriteUninstrumented(&output[rng.UniformBetween(0, std::ssize(output) - 1)], random_value);
      WriteUninstrumented(&input[index], original[index]);
    }
  });
  for (v1::ProcessRequest& request : requests) {
    SCOPED_TRACE(request.ShortDebugString());
    for (int round = 0; round < 120; ++round) {
      if (round == 60) request.clear_output_segment();
      const absl::StatusOr<Rope> reply = Process(request);
      ASSERT_TRUE(reply.ok() || absl::IsInvalidArgument(reply.status())) << reply.status();
      // The reply must not leak uninitialized memory, which StrictAllocator fills with 0xA5.
      ASSERT_EQ(Flatten(reply.value_or(Rope())).find(std::string(8, '\xA5')), std::string::npos);
    }
  }
  EXPECT_EQ(allocator_->counts().overruns, 0);
  EXPECT_EQ(allocator_->counts().live_blocks, 0);
}

}  // namespace
}  // namespace sparseprep::test
