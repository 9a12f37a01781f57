#include "tests/support/random_requests.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/arrays.h"
#include "tests/support/constants.h"
#include "tests/support/random_stages.h"

namespace sparseprep::test {
namespace {

enum class IdDistribution {
  kUniform,
  kNearBoundary,
  kOneShard,
  kNarrow,
  kRarelyOutOfRange,
  kOutOfRange
};
enum class BatchFormat { kFixed, kDeduplicated, kInverseOnly, kBroadcast, kStridesOnly };

// Describes the distribution of one key's ids in every batch.
struct KeySpec {
  std::string name;
  int64_t table_rows = 1;
  std::vector<int64_t> boundaries;
  IdDistribution distribution = IdDistribution::kUniform;
  int64_t constant_id = 0;
};

class RequestGenerator {
 public:
  RequestGenerator(RandomGenerator& rng, const GeneratorOptions& options)
      : rng_(rng), options_(options) {}

  Request Generate() {
    const bool merges = options_.row_stages && !rng_.BernoulliOneIn(4);
    const int64_t expand_count = options_.row_stages ? rng_.Choose({0, 0, 1, 1, 1, 1, 2}) : 0;
    needs_sample_rows_ =
        merges || expand_count > 0 || (options_.any_stages && rng_.BernoulliOneIn(2));
    expands_ = expand_count > 0;
    id_type_ = rng_.BernoulliOneIn(3) ? IdType::kInt32 : IdType::kInt64;
    weighted_ = rng_.BernoulliOneIn(3);
    if (options_.partition) GeneratePartition();
    const int64_t key_count =
        rng_.BernoulliOneIn(60) ? 0 : rng_.UniformBetween(1, options_.scale.max_keys);
    for (int64_t key = 0; key < key_count; ++key) GenerateKey(absl::StrCat("k", key));
    if (rng_.BernoulliOneIn(4)) request_.plan.tables["unused"] = 7;

    const int64_t sample_count =
        GenerateBatches(merges ? rng_.UniformBetween(1, options_.scale.max_batches) : 1);
    std::vector<Stage>& stages = request_.plan.stages;
    if (merges) {
      const int64_t padded_sample_count =
          sample_count + rng_.Choose({0, 1, 2, rng_.LogUniform(max_samples_)});
      stages.emplace_back(rng_.BernoulliOneIn(3) ? Merge{.pad_to = padded_sample_count} : Merge{});
    }
    if (!options_.any_stages) stages.insert(stages.end(), expand_count, Expand{});
    if (options_.partition) stages.emplace_back(partition_);
    if (options_.any_stages) AddRandomStages(rng_, options_.scale, needs_sample_rows_, request_);
    return request_;
  }

 private:
  void GeneratePartition() {
    partition_.shards = rng_.BernoulliOneIn(4)
                            ? rng_.Choose({1, 8})
                            : rng_.Choose({2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 64, 255, 256, 257,
                                           rng_.LogUniform(128), rng_.UniformBetween(1000, 5000)});
    has_placement_ = rng_.BernoulliOneIn(3);
    if (rng_.BernoulliOneIn(3)) partition_.by = Partition::By::kModulo;
    if (rng_.BernoulliOneIn(3)) partition_.out_of_range = Partition::OutOfRange::kSpread;
    if (rng_.BernoulliOneIn(2)) return;  // Default options exercise the most fast paths.
    partition_.keep_ids = rng_.BernoulliOneIn(3);
    has_key_options_ = rng_.BernoulliOneIn(2);
    partition_.positions = rng_.BernoulliOneIn(2);
    partition_.permutation = rng_.BernoulliOneIn(2);
  }

  int64_t GenerateTableRows() {
    // Hashing into so few table rows makes distinct input rows equal.
    if (options_.any_stages && rng_.BernoulliOneIn(4)) return rng_.UniformBetween(1, 4);
    const int64_t delta = rng_.UniformBetween(-2, 2);
    const int64_t power = int64_t{1} << rng_.Choose({8, 16, 24, 30, 31, 31, 32, 32, 33, 53, 62});
    return rng_.Choose({1, rng_.LogUniform(300), rng_.LogUniform(40'000'000), 40'000'000,
                        rng_.UniformBetween(1, kInt32Max), power + delta, power + delta,
                        partition_.shards << rng_.UniformBelow(34), rng_.LogUniform(kInt64Max),
                        kInt64Max - rng_.UniformBelow(2)});
  }

  // Returns the number of shards that the key is placed on.
  int64_t GeneratePlacement(const std::string& name) {
    const int64_t shard_count = partition_.shards;
    if (!has_placement_ || rng_.BernoulliOneIn(4)) return shard_count;
    std::vector<int64_t> shards(shard_count);
    std::ranges::iota(shards, 0);
    if (!rng_.BernoulliOneIn(4)) rng_.Shuffle(shards);
    shards.resize(rng_.Choose(
        {1, rng_.UniformBetween(1, shard_count), rng_.LogUniform(shard_count), shard_count}));
    return std::ssize(partition_.placement[name] = std::move(shards));
  }

  std::vector<int64_t> GenerateBoundaries(int64_t table_rows, int64_t shard_count) {
    std::vector<int64_t> boundaries = {0, table_rows};
    while (std::ssize(boundaries) <= shard_count) {
      boundaries.push_back(rng_.BernoulliOneIn(5) ? boundaries.back()
                                                  : rng_.UniformBelow(table_rows));
    }
    std::ranges::sort(boundaries);
    return boundaries;
  }

  void GenerateKey(const std::string& name) {
    KeySpec key{.name = name, .table_rows = GenerateTableRows()};
    const bool by_block = options_.partition && partition_.by == Partition::By::kBlock;
    const int64_t shard_count = GeneratePlacement(name);
    if (has_key_options_ && rng_.BernoulliOneIn(2)) partition_.keep_ids_keys.push_back(name);
    if (has_key_options_ && rng_.BernoulliOneIn(3)) partition_.data_parallel.push_back(name);
    int64_t block_count = shard_count;
    if (by_block && rng_.BernoulliOneIn(5)) {
      key.boundaries = partition_.boundaries[name] =
          GenerateBoundaries(key.table_rows, shard_count);
    } else {
      if (by_block && rng_.BernoulliOneIn(4)) {
        partition_.total_blocks[name] = block_count *=
            rng_.Choose({1, 2, 5, rng_.LogUniform(1 << 20)});
      }
      const __int128 block_rows = (key.table_rows - 1) / block_count + 1;
      for (int64_t shard = 0; shard <= shard_count; ++shard) {
        const __int128 boundary = block_rows * (block_count / shard_count) * shard;
        key.boundaries.push_back(std::min<__int128>(boundary, kInt64Max));
      }
    }
    const bool needs_table = by_block && !partition_.boundaries.contains(name) &&
                             (shard_count > 1 || partition_.total_blocks.contains(name));
    const bool has_table =
        needs_table || !rng_.BernoulliOneIn(options_.any_stages ? 10 * options_.scale.max_keys : 3);
    if (has_table) request_.plan.tables[name] = key.table_rows;

    using enum IdDistribution;
    const bool checked = options_.partition && (by_block || has_table) &&
                         partition_.out_of_range == Partition::OutOfRange::kReject;
    key.distribution =
        !checked && rng_.BernoulliOneIn(2)
            ? rng_.Choose<IdDistribution>({kRarelyOutOfRange, kOutOfRange})
            : rng_.Choose<IdDistribution>({kUniform, kUniform, kNearBoundary, kOneShard, kNarrow});
    key.constant_id = rng_.UniformBelow(GetIdLimit(key));
    keys_.push_back(std::move(key));
  }

  // A batch can be stored in 32 bits only if all of its ids fit in 32 bits.
  bool UsesNarrowIds() const { return id_type_ == IdType::kInt32 || narrow_batch_; }

  int64_t GetIdLimit(const KeySpec& key) const {
    const bool narrow = UsesNarrowIds() || key.distribution == IdDistribution::kNarrow;
    return narrow ? std::min(key.table_rows, kInt32Max + 1) : key.table_rows;
  }

  // The result is unsigned, so it wraps around beyond the maximum id.
  uint64_t GenerateNearBoundary(const KeySpec& key) {
    const uint64_t boundary = rng_.BernoulliOneIn(4)
                                  ? key.table_rows
                                  : key.boundaries[rng_.UniformBelow(std::ssize(key.boundaries))];
    return boundary + rng_.UniformBetween(-1, 1);
  }

  int64_t GenerateOutOfRangeId(const KeySpec& key) {
    const uint64_t power = uint64_t{1} << rng_.Choose({0, 31, 32, 63});
    const auto bits = rng_.Choose<uint64_t>(
        {GenerateNearBoundary(key), power + rng_.UniformBetween(-3, 2), rng_.NextBits(),
         rng_.NextBits() >> rng_.UniformBelow(64), -(rng_.NextBits() >> rng_.UniformBelow(64))});
    return UsesNarrowIds() ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }

  int64_t GenerateId(const KeySpec& key) {
    using enum IdDistribution;
    if (key.distribution == kOutOfRange ||
        (key.distribution == kRarelyOutOfRange && rng_.BernoulliOneIn(500))) {
      return GenerateOutOfRangeId(key);
    }
    const int64_t limit = GetIdLimit(key);
    if (key.distribution == kNearBoundary) {
      return std::min<uint64_t>(GenerateNearBoundary(key), limit - 1);
    }
    return key.distribution == kOneShard ? key.constant_id % limit : rng_.UniformBelow(limit);
  }

  // Returns a count in [0, high], often near a power of two.
  int64_t GenerateCount(int64_t high) {
    const int64_t uniform = rng_.UniformBetween(1, high);
    const int64_t near_power = std::bit_floor<uint64_t>(uniform) + rng_.UniformBetween(-1, 1);
    if (rng_.BernoulliOneIn(25)) return 0;
    return std::min(high, rng_.Choose({uniform, near_power, rng_.LogUniform(high)}));
  }

  std::vector<int32_t> GenerateLengths(int64_t row_count) {
    if (row_count == 0) return {};
    const int64_t max_id_count = options_.scale.max_ids;
    const int64_t mean_length = GenerateCount(std::max<int64_t>(1, max_id_count / row_count));
    const int64_t uniform_length = rng_.Choose({0, 1, 1, 1, 2, 3, mean_length, mean_length});
    std::vector<int32_t> lengths(row_count, uniform_length);
    const auto choose_row = [&]() -> int32_t& { return lengths[rng_.UniformBelow(row_count)]; };
    switch (rng_.UniformBelow(9)) {
      case 0:
      case 1:
        for (int32_t& length : lengths) length = rng_.UniformBetween(0, 2 * mean_length + 1);
        break;
      case 2:  // Most rows are empty.
        for (int32_t& length : lengths) {
          length = rng_.BernoulliOneIn(10) ? rng_.UniformBelow(4 * mean_length + 2) : 0;
        }
        break;
      case 3:  // One row contains most of the ids.
        choose_row() = GenerateCount(max_id_count);
        break;
      case 4:  // Some lengths are near the limits of 8-bit integers.
        for (int64_t remaining = rng_.LogUniform(1 + max_id_count / 256); remaining > 0;
             --remaining) {
          choose_row() = rng_.Choose({127, 128, 255, 256, 257});
        }
        break;
      case 5:  // The lengths are not uniform, but have the same sum as uniform lengths.
        if (uniform_length > 0) --choose_row(), ++choose_row();
        break;
      default:
        break;
    }
    return lengths;
  }

  int64_t GenerateRowCount(BatchFormat format, int64_t sample_count) {
    if (format == BatchFormat::kFixed || format == BatchFormat::kInverseOnly) return sample_count;
    if (format == BatchFormat::kBroadcast) return rng_.BernoulliOneIn(3) ? sample_count : 1;
    const int64_t row_count =
        rng_.Choose({1, 3, sample_count / 8, sample_count, GenerateCount(sample_count + 3)});
    return format == BatchFormat::kDeduplicated && sample_count > 0
               ? std::max<int64_t>(row_count, 1)
               : row_count;
  }

  // Returns the row index of each sample.
  std::vector<int32_t> GenerateSampleRows(BatchFormat format, int64_t row_count,
                                          int64_t sample_count) {
    std::vector<int32_t> sample_rows(format == BatchFormat::kStridesOnly ? 0 : sample_count);
    const bool implied = format == BatchFormat::kFixed || format == BatchFormat::kBroadcast;
    const int64_t distribution = implied ? 0 : rng_.UniformBelow(5);
    for (int64_t sample = 0; sample < std::ssize(sample_rows); ++sample) {
      const int64_t sequential = sample * row_count / sample_count;
      const int64_t skewed = rng_.LogUniform(row_count) - 1;
      const std::initializer_list<int64_t> choices = {
          sequential, skewed, row_count - 1, sample % row_count, rng_.UniformBelow(row_count)};
      sample_rows[sample] = choices.begin()[distribution];
    }
    return sample_rows;
  }

  void ShrinkToFitExpansion(const std::vector<int32_t>& sample_rows,
                            std::vector<int32_t>& lengths) const {
    const auto add_row = [&](int64_t id_count, int32_t row) { return id_count + lengths[row]; };
    const int64_t max_id_count = 4 * options_.scale.max_ids + 3 * std::ssize(sample_rows) + 1000;
    while (std::accumulate(sample_rows.begin(), sample_rows.end(), int64_t{0}, add_row) >
           max_id_count) {
      for (int32_t& length : lengths) length /= 2;
    }
  }

  void GenerateIds(const KeySpec& key, const std::vector<int32_t>& lengths,
                   const std::vector<int32_t>& sample_rows, std::vector<int64_t>& ids) {
    // Expansion drops the rows that no sample uses, so their ids may be out of range.
    std::vector<bool> out_of_range(lengths.size(), expands_ && rng_.BernoulliOneIn(2));
    for (const int32_t row : sample_rows) out_of_range[row] = false;
    for (size_t row = 0; row < lengths.size(); ++row) {
      for (int32_t remaining = lengths[row]; remaining > 0; --remaining) {
        ids.push_back(out_of_range[row] ? GenerateOutOfRangeId(key) : GenerateId(key));
      }
    }
  }

  Array<float> GenerateWeights(size_t count) {
    std::vector<float> weights(count);
    for (float& weight : weights) {
      // A signalling NaN and -0 would both be changed by arithmetic.
      const auto bits = static_cast<uint32_t>(rng_.NextBits());
      weight =
          std::bit_cast<float>(rng_.Choose<uint32_t>({bits, bits, bits, 0x7F800001, 0x80000000}));
    }
    return Array(std::move(weights));
  }

  void SplitOverRanks(int64_t row_count, int64_t rank_count, std::vector<int32_t>& strides) {
    for (int64_t rank = 1; rank <= rank_count; ++rank) {
      strides.push_back(rank == rank_count ? row_count : rng_.UniformBetween(0, row_count));
      row_count -= strides.back();
    }
  }

  Batch GenerateBatch(BatchFormat format, int64_t sample_count) {
    const bool has_strides = format != BatchFormat::kFixed && format != BatchFormat::kInverseOnly;
    const bool has_inverse =
        format == BatchFormat::kDeduplicated || format == BatchFormat::kInverseOnly;
    Batch batch{.id_type = id_type_, .ranks = has_strides ? rng_.Choose({1, 1, 2, 3}) : 1};
    std::vector<std::string> names;
    std::vector<int32_t> lengths, strides, inverse;
    std::vector<int64_t> ids;
    int64_t max_row_count = 0;
    for (const KeySpec& key : keys_) {
      const int64_t row_count = GenerateRowCount(format, sample_count);
      const std::vector<int32_t> sample_rows = GenerateSampleRows(format, row_count, sample_count);
      std::vector<int32_t> key_lengths = GenerateLengths(row_count);
      if (expands_ || options_.any_stages) ShrinkToFitExpansion(sample_rows, key_lengths);
      GenerateIds(key, key_lengths, sample_rows, ids);
      SplitOverRanks(row_count, batch.ranks, strides);
      names.push_back(key.name);
      lengths.append_range(key_lengths);
      inverse.append_range(sample_rows);
      max_row_count = std::max(max_row_count, row_count);
    }
    batch.keys = Keys(std::move(names));
    batch.lengths = MakeExactSizeArray<int32_t>(lengths);
    batch.values = StoreIds(ids, UsesNarrowIds());
    if (weighted_) batch.weights = GenerateWeights(ids.size());
    if (has_strides) batch.strides = MakeExactSizeArray<int32_t>(strides);
    if (has_inverse) batch.inverse_indices = MakeExactSizeArray<int32_t>(inverse);
    const bool derivable = !keys_.empty() && (has_inverse || max_row_count == sample_count);
    if (format != BatchFormat::kStridesOnly && (!derivable || rng_.BernoulliOneIn(2))) {
      batch.batch_size = sample_count;
    }
    return batch;
  }

  BatchFormat GenerateFormat() {
    using enum BatchFormat;
    if (!needs_sample_rows_ && rng_.BernoulliOneIn(8)) return kStridesOnly;
    if (rng_.BernoulliOneIn(expands_ && !options_.any_stages ? 6 : 2)) return kFixed;
    return rng_.Choose<BatchFormat>(
        {kDeduplicated, kDeduplicated, kBroadcast, kBroadcast, kInverseOnly});
  }

  // Returns the total sample count of the batches.
  int64_t GenerateBatches(int64_t batch_count) {
    constexpr int64_t kMaxOutputRows = 300'000;
    const int64_t rows_per_sample =
        partition_.shards * batch_count * std::max<int64_t>(1, keys_.size());
    max_samples_ =
        std::clamp<int64_t>(kMaxOutputRows / rows_per_sample, 1, options_.scale.max_samples);
    const BatchFormat default_format = GenerateFormat();
    const bool mixes_formats = rng_.BernoulliOneIn(2);
    const bool mixes_widths = rng_.BernoulliOneIn(4);
    const bool shuffles_keys = rng_.BernoulliOneIn(3);
    narrow_batch_ = rng_.BernoulliOneIn(3);
    int64_t total_sample_count = 0;
    for (int64_t index = 0; index < batch_count; ++index) {
      if (mixes_widths) narrow_batch_ = rng_.BernoulliOneIn(2);
      if (shuffles_keys) rng_.Shuffle(keys_);
      const int64_t sample_count = GenerateCount(max_samples_);
      request_.batches.push_back(
          GenerateBatch(mixes_formats ? GenerateFormat() : default_format, sample_count));
      total_sample_count += sample_count;
    }
    return total_sample_count;
  }

  RandomGenerator& rng_;
  GeneratorOptions options_;
  Request request_;
  Partition partition_;
  bool has_key_options_ = false;
  std::vector<KeySpec> keys_;
  IdType id_type_ = IdType::kInt64;
  int64_t max_samples_ = 1;
  bool needs_sample_rows_ = false;
  bool expands_ = false;
  bool has_placement_ = false;
  bool weighted_ = false;
  bool narrow_batch_ = false;
};

}  // namespace

Request GenerateRandomRequest(RandomGenerator& rng, const GeneratorOptions& options) {
  return RequestGenerator(rng, options).Generate();
}

}  // namespace sparseprep::test
