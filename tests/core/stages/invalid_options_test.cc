// Tests invalid options of the stages, aligned and unsigned keys, and the locations that errors
// report after stages have rearranged rows.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/core/invalid_request_fixture.h"
#include "tests/support/arrays.h"

namespace sparseprep::test {
namespace {

class StageTest : public InvalidRequestTest {
 protected:
  // Sets the plan's stages to merge followed by `stages`.
  void SetStagesAfterMerge(std::vector<Stage> stages) {
    stages.insert(stages.begin(), Merge{});
    plan.stages = std::move(stages);
  }
};

TEST_F(StageTest, OptionsRejectUnknownKeys) {
  plan.tables["add"] = 10;
  SetStagesAfterMerge({Dedup{.groups = {{"user", "add"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"add\""}));
  SetStagesAfterMerge({Select{{"add"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (select): ", "\"add\""}));
  SetStagesAfterMerge({Truncate{.limit = PerKey<int64_t>{{"add", 1}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (truncate): ", "\"add\""}));
  SetStagesAfterMerge({Hash{.keys = {{"add"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "\"add\""}));
  SetStagesAfterMerge({Drop{.keys = {{"add"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (drop): ", "\"add\""}));
  SetStagesAfterMerge({Bounds{.keys = {{"add"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (bounds): ", "\"add\""}));
  SetStagesAfterMerge({Dedup{.keys = {{"add"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"add\""}));
  SetStagesAfterMerge({Partition{.placement = {{"add", {0}}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (partition): ", "placement", "\"add\""}));
}

TEST_F(StageTest, DeselectedKeyIsRemovedAndNeedsNoTable) {
  plan.tables.erase("ad");
  SetStagesAfterMerge({Select{{"user"}}, Hash{}, Bounds{}, Partition{.shards = 2}});
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  SetStagesAfterMerge({Select{{"user"}}, Select{{"ad"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 2 (select): ", "\"ad\""}));
}

TEST_F(StageTest, SelectNeedsOneKnownSourceForEachDistinctKey) {
  SetStagesAfterMerge({Select{.keys = {"x", "y"}, .sources = {"ad"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (select): ", "2 keys and 1 sources"}));
  SetStagesAfterMerge({Select{.keys = {"x"}, .sources = {"add"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (select): ", "\"add\""}));
  SetStagesAfterMerge({Select{.keys = {"x", "x"}, .sources = {"ad", "user"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (select): ", "\"x\""}));
}

TEST_F(StageTest, PartitionRejectsUnknownKeysInItsLists) {
  SetStagesAfterMerge({Partition{.shards = 2, .keep_ids_keys = {"add"}}});
  EXPECT_TRUE(IsRejectedWith({"keep_ids names key \"add\""}));
  SetStagesAfterMerge({Partition{.shards = 2, .data_parallel = {"add"}}});
  EXPECT_TRUE(IsRejectedWith({"data_parallel names key \"add\""}));
}

TEST_F(StageTest, SelectRejectsDuplicateKeys) {
  SetStagesAfterMerge({Select{{"ad", "user", "ad"}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (select): ", "\"ad\"", "twice"}));
}

TEST_F(StageTest, AKeyIsInOneGroupAtMost) {
  SetStagesAfterMerge({Dedup{.groups = {{"ad", "user"}, {"ad"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"ad\"", "twice"}));
  SetStagesAfterMerge({Dedup{.groups = {{"ad", "ad"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"ad\"", "twice"}));
}

TEST_F(StageTest, WithoutInverseIndicesDedupNeedsOneRowOrOnePerSample) {
  second_batch.inverse_indices.reset();
  request = {.plan = {.stages = {Select{{"ad", "user"}}, Dedup{}}}, .batches = {second_batch}};
  EXPECT_TRUE(IsRejectedWith({"batch 0", "\"user\"", "2 rows"}));
  plan.stages[0] = Select{{"ad"}};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
}

TEST_F(StageTest, LimitsAreNotNegative) {
  SetStagesAfterMerge({Truncate{.limit = -3}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (truncate): ", "limit", "-3"}));
  SetStagesAfterMerge({Truncate{.limit = PerKey<int64_t>{{"ad", -3}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (truncate): ", "\"ad\"", "-3"}));
}

TEST_F(StageTest, HashAndBoundsNeedTables) {
  plan.tables.erase("ad");
  SetStagesAfterMerge({Bounds{}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (bounds): ", "\"ad\"", "table"}));
  SetStagesAfterMerge({Hash{}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "\"ad\"", "table"}));
  SetStagesAfterMerge({Hash{.keys = {{"user"}}}});
  EXPECT_EQ(GetStatus(), absl::OkStatus());
}

TEST_F(StageTest, UnlistedKeysAndKeysOnOneShardNeedNoTable) {
  plan.tables.erase("ad");
  SetStagesAfterMerge(
      {Bounds{.keys = {{"user"}}}, Partition{.shards = 2, .placement = {{"ad", {1}}}}});
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  partition().total_blocks["ad"] = 2;
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "table"}));
}

TEST_F(StageTest, ReserveLeavesARowAndSaltsNameHashedKeys) {
  SetStagesAfterMerge({Hash{.reserve = 9}});
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  SetStagesAfterMerge({Hash{.reserve = 10}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "\"ad\"", "reserve", "10"}));
  SetStagesAfterMerge({Hash{.reserve = -1}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "reserve", "-1"}));
  SetStagesAfterMerge({Hash{.keys = {{"user"}}, .salts = {{"ad", 1}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "\"ad\"", "salt"}));
}

TEST_F(StageTest, AlignedKeysExistOnceAndHaveEqualRows) {
  plan.aligned = {{"ad", "add"}};
  EXPECT_TRUE(IsRejectedWith({"aligned", "\"add\""}));
  plan.aligned = {{"ad", "user"}, {"ad"}};
  EXPECT_TRUE(IsRejectedWith({"aligned", "\"ad\"", "twice"}));
  plan.aligned = {{"ad", "user"}};
  EXPECT_TRUE(IsRejectedWith({"batch 0", "aligned", "\"ad\"", "\"user\""}));
  request.batches = {{.keys = {"user", "ad"},
                      .lengths = {1, 1, 0, 1, 0, 1},
                      .values = Array<int64_t>{1, 2, 3, 4}}};
  EXPECT_TRUE(IsRejectedWith({"batch 0", "row 1", "aligned", "\"ad\"", "\"user\""}));
}

TEST_F(StageTest, DedupKeysIncludeWholeGroups) {
  SetStagesAfterMerge({Dedup{.groups = {{"ad", "user"}}, .keys = {{"ad"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"user\""}));
  plan.aligned = {{"ad", "user"}};
  SetStagesAfterMerge({Dedup{.keys = {{"ad"}}}});
  EXPECT_TRUE(IsRejectedWith({"stage 1 (dedup): ", "\"user\"", "aligned"}));
}

TEST_F(StageTest, UnsignedKeysAreAscendingIndicesOfInt64Keys) {
  for (const std::vector<int32_t>& keys : {std::vector{2}, {-1}, {1, 0}, {1, 1}}) {
    second_batch.unsigned_keys = keys;
    EXPECT_TRUE(IsRejectedWith({"batch 1", "unsigned_keys"}));
  }
  second_batch.unsigned_keys = {1};
  for (Batch& batch : request.batches) {
    batch.values = StoreIds(Widen(batch.values), true);
    batch.id_type = IdType::kInt32;
  }
  EXPECT_TRUE(IsRejectedWith({"batch 1", "unsigned_keys", "int32"}));
}

TEST_F(StageTest, IdWithItsTopBitSetNeedsOneSignInAllBatches) {
  second_batch.unsigned_keys = {1};
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  second_batch.values = Array<int64_t>{70, 900, 3, 4, 5, 6, -1};
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 2: ", "top bit"}));
  request.batches[0].unsigned_keys = {1};
  EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 2: id 18446744073709551615 "}));
}

TEST_F(StageTest, HashedIdsFitTheirType) {
  SetStagesAfterMerge({Hash{}});
  plan.tables["ad"] = (int64_t{1} << 31) + 1;
  for (Batch& batch : request.batches) batch.values = StoreIds(Widen(batch.values), true);
  EXPECT_EQ(GetStatus(), absl::OkStatus());
  for (Batch& batch : request.batches) batch.id_type = IdType::kInt32;
  EXPECT_TRUE(IsRejectedWith({"stage 1 (hash): ", "\"ad\"", "2147483649", "int32"}));
  --plan.tables["ad"];
  EXPECT_EQ(GetStatus(), absl::OkStatus());
}

TEST_F(StageTest, APlacementListsDistinctShardsThatExist) {
  const std::vector<std::vector<int64_t>> invalid = {{}, {2}, {-1}, {1, 1}, {int64_t{1} << 32}};
  for (const std::vector<int64_t>& shards : invalid) {
    partition().placement["ad"] = shards;
    EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "placement"}));
  }
}

TEST_F(StageTest, BlockOptionsUseThePlacementShardCount) {
  partition() = {.shards = 3, .boundaries = {{"ad", {0, 2, 4, 10}}}, .placement = {{"ad", {2, 0}}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "boundaries"}));
  partition() = {.shards = 3, .total_blocks = {{"ad", 3}}, .placement = {{"ad", {2, 0}}}};
  EXPECT_TRUE(IsRejectedWith({"stage 2 (partition): ", "\"ad\"", "total_blocks"}));
}

TEST_F(StageTest, IdErrorReportsRequestLocationAfterAnyStages) {
  second_batch.values = Array<int64_t>{70, 900, 3, 4, 5, 6, 12};
  const Truncate keep_last{.limit = 1, .keep = Truncate::Keep::kLast};
  const std::vector<std::vector<Stage>> prefixes = {
      {Select{{"ad"}}},
      {keep_last},
      {Dedup{}},
      {Dedup{.groups = {{"ad", "user"}}}},
      {Select{{"ad", "user"}}, Expand{}, keep_last, Hash{.keys = {{"user"}}}, Dedup{}, Dedup{}}};
  for (const std::vector<Stage>& prefix : prefixes) {
    for (const Stage& checking_stage :
         {Stage(Bounds{}), Stage(Partition{.shards = 3}),
          Stage(Partition{.shards = 3, .placement = {{"ad", {1}}}})}) {
      SetStagesAfterMerge(prefix);
      plan.stages.push_back(checking_stage);
      EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 2: id 12 ", "[0, 10)"}))
          << DescribeRequest(request);
    }
  }
}

TEST_F(StageTest, BoundsChecksOnlyIdsLeftByEarlierStages) {
  second_batch.values = Array<int64_t>{70, 900, 3, 4, 5, 6, 12};
  for (const Stage& removing_stage :
       {Stage(Truncate{.limit = 2}), Stage(Select{{"user"}}), Stage(Hash{})}) {
    SetStagesAfterMerge({removing_stage, Bounds{}});
    EXPECT_EQ(GetStatus(), absl::OkStatus());
    SetStagesAfterMerge({Bounds{}, removing_stage});
    EXPECT_TRUE(IsRejectedWith({"batch 1, key \"ad\", row 2: id 12 "})) << DescribeRequest(request);
  }
}

}  // namespace
}  // namespace sparseprep::test
