#include <algorithm>
#include <limits>

#include "tests/support/arrays.h"
#include "tests/support/constants.h"
#include "tests/support/random_requests.h"

namespace sparseprep::test {
namespace {

// Favours the first and last elements, where vector loops switch to tail handling.
template <class T>
T& ChooseElement(RandomGenerator& rng, std::vector<T>& items) {
  const int64_t size = std::ssize(items);
  return items[rng.Choose({0, size - 1, rng.UniformBelow(size), rng.UniformBelow(size)})];
}

void MutateElement(RandomGenerator& rng, Array<int32_t>& array) {
  if (array.empty()) return;
  std::vector<int32_t> items(array.begin(), array.end());
  const int64_t above_max = std::ranges::max(items) + int64_t{1};
  int32_t& item = ChooseElement(rng, items);
  item = rng.Choose({-1, item + int64_t{1}, above_max, kInt32Min, kInt32Max});
  array = Array(std::move(items));
}

template <class T>
void DropLastElement(Array<T>& array) {
  if (!array.empty()) array = MakeExactSizeArray<T>(array.Slice(0, array.size() - 1));
}

void MutateId(RandomGenerator& rng, const Plan& plan, Batch& batch) {
  std::vector<int64_t> ids = Widen(batch.values);
  if (ids.empty() || batch.keys.empty()) return;
  const auto table = plan.tables.find(batch.keys[rng.UniformBelow(std::ssize(batch.keys))]);
  int64_t& id = ChooseElement(rng, ids);
  // The low 32 bits of the last two choices are a valid id.
  id = rng.Choose({-1, table == plan.tables.end() ? kInt32Min : table->second, kInt32Max,
                   id ^ (int64_t{1} << 32), id | std::numeric_limits<int64_t>::min()});
  if (batch.id_type == IdType::kInt32) id = static_cast<int32_t>(id);
  batch.values = StoreIds(ids, std::holds_alternative<Array<int32_t>>(batch.values));
}

void MutateKey(RandomGenerator& rng, Batch& batch) {
  if (batch.keys.empty()) return;
  std::vector<std::string> names(batch.keys.begin(), batch.keys.end());
  const std::string name = rng.BernoulliOneIn(2) ? "other" : names[0];
  ChooseElement(rng, names) = name;
  batch.keys = Keys(std::move(names));
}

void CorruptShape(RandomGenerator& rng, Batch& batch) {
  switch (rng.UniformBelow(10)) {
    case 0:
      return DropLastElement(batch.lengths);
    case 1:
      return std::visit([](auto& ids) { DropLastElement(ids); }, batch.values);
    case 2:
      return batch.weights && rng.BernoulliOneIn(2) ? DropLastElement(*batch.weights)
                                                    : batch.weights.reset();
    case 3:
      return batch.strides ? MutateElement(rng, *batch.strides) : MutateKey(rng, batch);
    case 4:
      return batch.strides ? DropLastElement(*batch.strides) : MutateKey(rng, batch);
    case 5:
      if (batch.inverse_indices) DropLastElement(*batch.inverse_indices);
      return;
    case 6:
      return batch.inverse_indices.reset();
    case 7:
      batch.batch_size = batch.batch_size.value_or(0) + rng.Choose({-1, 1});
      return;
    case 8:
      return batch.unsigned_keys.push_back(rng.Choose({-1, 0, std::ssize(batch.keys)}));
    default:
      batch.id_type = batch.id_type == IdType::kInt32 ? IdType::kInt64 : IdType::kInt32;
  }
}

void CorruptPartition(RandomGenerator& rng, Partition& partition) {
  if (!partition.boundaries.empty() && rng.BernoulliOneIn(2)) {
    ChooseElement(rng, partition.boundaries.begin()->second) ^= 1;
  } else if (!partition.placement.empty() && rng.BernoulliOneIn(2)) {
    ChooseElement(rng, partition.placement.begin()->second) = rng.Choose({-1, 0, partition.shards});
  } else if (rng.BernoulliOneIn(2)) {
    partition.total_blocks[rng.BernoulliOneIn(4) ? "typo" : "k0"] =
        partition.shards + rng.UniformBelow(2);
  } else {
    --partition.shards;
  }
}

// Returns a list of keys in `stage`, or null if the stage has none.
std::vector<std::string>* GetKeyList(Stage& stage) {
  if (auto* select = std::get_if<Select>(&stage)) return &select->keys;
  if (auto* dedup = std::get_if<Dedup>(&stage)) return &dedup->groups.emplace_back();
  if (auto* unique = std::get_if<Unique>(&stage)) return &unique->groups.emplace_back();
  if (auto* drop = std::get_if<Drop>(&stage)) return &drop->keys.emplace();
  auto* bounds = std::get_if<Bounds>(&stage);
  return bounds == nullptr ? nullptr : &bounds->keys.emplace();
}

void CorruptPlan(RandomGenerator& rng, Plan& plan) {
  if (plan.stages.empty() || rng.BernoulliOneIn(4)) {
    plan.tables.erase("k0");
    return;
  }
  if (rng.BernoulliOneIn(10)) {
    plan.aligned.push_back({"k0", rng.BernoulliOneIn(4) ? "typo" : "k1"});
    return;
  }
  if (rng.BernoulliOneIn(10)) {
    const bool partitions = std::holds_alternative<Partition>(plan.stages.back());
    plan.stages.insert(plan.stages.end() - (partitions ? 1 : 0), Unique{});
    return;
  }
  Stage& stage = ChooseElement(rng, plan.stages);
  auto* merge = std::get_if<Merge>(&stage);
  auto* partition = std::get_if<Partition>(&stage);
  if (merge != nullptr && rng.BernoulliOneIn(2)) {
    merge->pad_to = merge->pad_to.value_or(0) - 1;
  } else if (partition != nullptr && !rng.BernoulliOneIn(4)) {
    CorruptPartition(rng, *partition);
  } else if (auto* hash = std::get_if<Hash>(&stage); hash != nullptr && rng.BernoulliOneIn(2)) {
    hash->salts[rng.BernoulliOneIn(2) ? "typo" : "k0"] = 1;
    hash->reserve = rng.Choose({-1, 0, 1, 4});
  } else if (std::vector<std::string>* keys = GetKeyList(stage)) {
    keys->emplace_back(rng.BernoulliOneIn(2) ? "typo" : "k0");
  } else {
    std::ranges::reverse(plan.stages);
  }
}

template <class... Overloads>
struct Visitor : Overloads... {
  using Overloads::operator()...;
};

// Returns pointers to the request's numeric fields, excluding tensor elements.
std::vector<int64_t*> CollectNumericFields(RandomGenerator& rng, Request& request) {
  std::vector<int64_t*> numbers;
  const auto add_each = [&](PerKey<int64_t>& map) {
    for (auto& [key, number] : map) numbers.push_back(&number);
  };
  const auto add_one_of_each = [&](PerKey<std::vector<int64_t>>& map) {
    for (auto& [key, list] : map) numbers.push_back(&ChooseElement(rng, list));
  };
  const auto add_one = [&](int64_t& number) { numbers.push_back(&number); };
  const Visitor add_options = {
      [&](Merge& merge) {
        if (merge.pad_to) add_one(*merge.pad_to);
      },
      [&](Truncate& truncate) { std::visit(Visitor{add_one, add_each}, truncate.limit); },
      [&](Hash& hash) { add_one(hash.reserve); },
      [&](Partition& partition) {
        add_one(partition.shards);
        add_each(partition.total_blocks);
        add_one_of_each(partition.boundaries);
        add_one_of_each(partition.placement);
      },
      [](auto& /*stage*/) {}};
  add_each(request.plan.tables);
  for (Stage& stage : request.plan.stages) std::visit(add_options, stage);
  if (request.batches.empty()) return numbers;
  Batch& batch = ChooseElement(rng, request.batches);
  if (batch.batch_size) add_one(*batch.batch_size);
  if (batch.strides) add_one(batch.ranks);
  return numbers;
}

}  // namespace

void SetExtremeValue(RandomGenerator& rng, Request& request) {
  std::vector<int64_t*> numbers = CollectNumericFields(rng, request);
  if (numbers.empty()) return;
  const uint64_t power = uint64_t{1} << rng.Choose({0, 16, 31, 32, 62, 63, rng.UniformBelow(64)});
  *numbers[rng.UniformBelow(std::ssize(numbers))] =
      static_cast<int64_t>(power + rng.UniformBetween(-2, 1));
}

void CorruptRequest(RandomGenerator& rng, Request& request) {
  Batch& batch = ChooseElement(rng, request.batches);
  if (rng.BernoulliOneIn(3)) return MutateId(rng, request.plan, batch);
  if (batch.inverse_indices && rng.BernoulliOneIn(3)) {
    return MutateElement(rng, *batch.inverse_indices);
  }
  if (rng.BernoulliOneIn(4)) return MutateElement(rng, batch.lengths);
  if (rng.BernoulliOneIn(3)) return CorruptPlan(rng, request.plan);
  CorruptShape(rng, batch);
}

}  // namespace sparseprep::test
