#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/random_tables.h"

namespace sparseprep::test {
namespace {

// Returns a value near `number`, or near a power of two up to the limits of int64.
int64_t GenerateBadNumber(RandomGenerator& rng, int64_t number) {
  const uint64_t power = uint64_t{1} << rng.Choose({7, 15, 31, 32, 60, 61, 62, 63});
  const auto bits = static_cast<uint64_t>(number);
  return rng.Choose<uint64_t>({bits + 1, bits - 1, bits + rng.LogUniform(100), 0, ~uint64_t{0},
                               power, power - 1, power - bits});
}

// Changes one integer of `buffer`, which may be an offset, a size, an index or part of a view.
void MutateInteger(RandomGenerator& rng, std::vector<char>& buffer) {
  const int64_t width = rng.Choose({1, 2, 4, 4, 4, 8});
  const int64_t count = std::ssize(buffer) / width;
  if (count == 0) return;
  char* element = &buffer[width * rng.Choose({0, count - 1, rng.UniformBelow(count)})];
  int64_t number = 0;
  std::memcpy(&number, element, width);
  number = GenerateBadNumber(rng, number);
  std::memcpy(element, &number, width);
}

void CorruptBuffer(RandomGenerator& rng, Array<char>& buffer) {
  std::vector<char> bytes(buffer.begin(), buffer.end());
  const int64_t size = std::ssize(bytes);
  if (rng.BernoulliOneIn(4)) {
    bytes.resize(rng.Choose({0, 1, size / 2, std::max<int64_t>(size - 1, 0)}));
  } else if (rng.BernoulliOneIn(8)) {
    for (char& byte : bytes) byte = static_cast<char>(rng.NextBits());
  } else {
    MutateInteger(rng, bytes);
  }
  buffer = MakeExactSizeArray<char>(bytes);
}

std::string GenerateFormat(RandomGenerator& rng) {
  return rng.Choose<const char*>({"",
                                  "n",
                                  "b",
                                  "c",
                                  "S",
                                  "i",
                                  "l",
                                  "L",
                                  "e",
                                  "g",
                                  "u",
                                  "U",
                                  "vu",
                                  "w:0",
                                  "w:9",
                                  "w:-1",
                                  "w:2147483647",
                                  "d:",
                                  "d:38,0",
                                  "d:76,76,256",
                                  "d:9,-76,32",
                                  "+l",
                                  "+L",
                                  "+vl",
                                  "+vL",
                                  "+m",
                                  "+s",
                                  "+r",
                                  "+w:0",
                                  "+w:2",
                                  "+w:2147483647",
                                  "tsn:",
                                  "+ud:0"});
}

// Removes or repeats the last element of `items`.
template <class T>
void ChangeCount(RandomGenerator& rng, std::vector<T>& items) {
  if (!items.empty() && rng.BernoulliOneIn(2)) return items.pop_back();
  items.push_back(items.empty() ? T() : items.back());
}

void CorruptChunk(RandomGenerator& rng, ColumnChunk& chunk) {
  if (!chunk.children.empty() && !rng.BernoulliOneIn(3)) {
    return CorruptChunk(rng, chunk.children[rng.UniformBelow(std::ssize(chunk.children))]);
  }
  if (chunk.dictionary && rng.BernoulliOneIn(2)) {
    auto dictionary = std::make_shared<ColumnChunk>(*chunk.dictionary);
    CorruptChunk(rng, *dictionary);
    chunk.dictionary = dictionary;
    return;
  }
  switch (rng.UniformBelow(chunk.buffers.empty() ? 6 : 16)) {
    case 0:
      chunk.length = GenerateBadNumber(rng, chunk.length);
      break;
    case 1:
      chunk.offset = GenerateBadNumber(rng, chunk.offset);
      break;
    case 2:
      chunk.format = GenerateFormat(rng);
      break;
    case 3:
      return ChangeCount(rng, chunk.buffers);
    case 4:
      return ChangeCount(rng, chunk.children);
    case 5:
      chunk.dictionary = chunk.dictionary ? nullptr : std::make_shared<ColumnChunk>(chunk);
      break;
    default:
      // The second buffer has the offsets, the views or the indices.
      const int64_t last = std::ssize(chunk.buffers) - 1;
      CorruptBuffer(
          rng, chunk.buffers[rng.Choose({std::min<int64_t>(1, last), rng.UniformBelow(last + 1)})]);
  }
}

}  // namespace

void CorruptTable(RandomGenerator& rng, Table& table) {
  if (table.columns.empty() || rng.BernoulliOneIn(40)) return ChangeCount(rng, table.columns);
  if (rng.BernoulliOneIn(30)) {
    table.row_count = GenerateBadNumber(rng, table.row_count);
    return;
  }
  std::vector<ColumnChunk>& chunks = table.columns[rng.UniformBelow(std::ssize(table.columns))];
  if (chunks.empty() || rng.BernoulliOneIn(30)) return ChangeCount(rng, chunks);
  CorruptChunk(rng, chunks[rng.UniformBelow(std::ssize(chunks))]);
}

}  // namespace sparseprep::test
