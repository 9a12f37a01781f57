// Compares the codec with protobuf's parser, and runs the tables that it decodes. An input is a
// serialized ProcessRequest, possibly mutated.
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/request_encoder.h"
#include "service/codec/wire/wire_reader.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/noncanonical_requests.h"
#include "tests/support/protobuf_oracle.h"
#include "tests/support/random_requests.h"
#include "tests/support/random_tables.h"
#include "tests/support/strict_allocator.h"
#include "tests/support/trim_comparison.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace sparseprep::test {
namespace {

// The fuzzer generates its own seed inputs, so it needs no corpus.
std::string GenerateSeedRequest(RandomGenerator& rng) {
  if (rng.BernoulliOneIn(2)) return GenerateNoncanonicalRequest(rng);
  constexpr Scale kScale{.max_batches = 2, .max_keys = 3, .max_samples = 6, .max_ids = 80};
  const Request request = rng.BernoulliOneIn(2)
                              ? GenerateTableRequest(rng, kScale)
                              : GenerateRandomRequest(rng, {.scale = kScale, .any_stages = true});
  StrictAllocator allocator;
  const RequestParts parts{
      .plan = EncodePlan(request.plan), .batches = request.batches, .tables = request.tables};
  return Flatten(EncodeRequest(parts, allocator).value());
}

std::string MutateBytes(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string CopyToString(RopeView bytes) {
  std::string text;
  bytes.AppendTo(text);
  return text;
}

// Mutates a field at any depth, and corrects the lengths of the enclosing messages. Byte-level
// mutations alone would rarely leave the outermost message parseable.
std::string MutateMessage(RandomGenerator& rng, const std::string& message) {
  std::vector<Field> fields;
  const RopeView bytes(message);
  WireReader reader(bytes, /*depth=*/0);
  for (Field field; reader.Next(field);) fields.push_back(field);
  if (!reader.status().ok() || fields.empty() || rng.BernoulliOneIn(6)) return MutateBytes(message);

  std::vector<std::string> parts;
  parts.reserve(fields.size());
  for (const Field& field : fields) parts.push_back(CopyToString(field.bytes));
  const int64_t field_index = rng.UniformBelow(std::ssize(fields));
  const Field& field = fields[field_index];
  const int number = static_cast<int>(field.tag >> 3);
  if (rng.BernoulliOneIn(6)) {
    parts[field_index] = rng.BernoulliOneIn(2)
                             ? ""
                             : parts[field_index] + parts[rng.UniformBelow(std::ssize(parts))];
  } else if (field.tag == DelimitedTag(number)) {
    parts[field_index] =
        rng.BernoulliOneIn(10)
            ? EncodeDelimitedField(rng.UniformBetween(1, 11), CopyToString(field.payload))
            : EncodeDelimitedField(number, MutateMessage(rng, CopyToString(field.payload)));
  } else {
    parts[field_index] = MutateBytes(parts[field_index]);
  }
  return absl::StrJoin(parts, "");
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  RandomGenerator rng(seed);
  const std::string mutant = size < 2 || rng.BernoulliOneIn(100)
                                 ? GenerateSeedRequest(rng)
                                 : MutateMessage(rng, std::string(data, data + size));
  return mutant.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string request(data, data + size);
  RandomGenerator rng(std::hash<std::string>()(request));
  const Comparison comparison = CompareWithProtobuf(request, rng);
  if (!comparison.difference.empty()) Fail(comparison.difference);
  if (!comparison.decoded.tables.empty() && CompareWithTrimmed(comparison.decoded).results_differ) {
    Fail("TrimTable changed the result");
  }
  return 0;
}

}  // namespace sparseprep::test
