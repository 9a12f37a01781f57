// `hash` depends on one id only, so it commutes with row stages. It runs as `extract` converts the
// ids if it can, and is otherwise deferred to the output plan.
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/extract/extract_plan.h"
#include "core/stages/compile_context.h"

namespace sparseprep {
namespace {

absl::Status AddHash(const Hash& hash, int32_t key, uint64_t salt, CompileContext& context) {
  const KeyLabel label{context.keys()[key]};
  SP_ASSIGN_OR_RETURN(const int64_t row_count, context.RequireTableRowCount(key));
  if (hash.reserve >= row_count) {
    return MakeLocatedError(label, " has a table of ", row_count, " rows, but reserve is ",
                            hash.reserve, "; expected fewer");
  }
  const HashRule rule = hash.method == Hash::Method::kMix
                            ? HashRule(MixHash(row_count, salt, hash.reserve))
                            : HashRule(ModuloHash(row_count, hash.reserve));
  KeyPlan& plan = context.compiled.output_plan.keys[key];
  plan.max_id = row_count - 1;
  if (!context.can_fuse_with_extract.empty() && context.can_fuse_with_extract[key]) {
    ExtractedKeyPlan& extracted = context.compiled.extract_plan->key_plans[key];
    extracted.hashes.push_back(rule);
    extracted.unsigned_hashes.push_back(rule);
    MarkUnsigned(extracted.unsigned_hashes);
  } else {
    plan.hashes.push_back(rule);
  }
  if (!plan.FitsInt32() && context.compiled.int32_status.ok()) {
    context.compiled.int32_status =
        MakeLocatedError(context.FormatErrorPrefix(), label, " has a table of ", row_count,
                         " rows, which int32 ids cannot address; send int64 ids");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileStage(const Hash& hash, CompileContext& context) {
  if (hash.reserve < 0) {
    return MakeInvalidArgumentError("reserve is ", hash.reserve, ", which is negative");
  }
  SP_ASSIGN_OR_RETURN(const std::vector<int32_t> keys, context.ResolveKeysOption(hash.keys));
  SP_ASSIGN_OR_RETURN(auto salts, context.ResolvePerKeyOption("salt", hash.salts));
  for (const int32_t key : keys) {
    SP_RETURN_IF_ERROR(
        AddHash(hash, key, salts[key] != nullptr ? *salts[key] : hash.salt, context));
    salts[key] = nullptr;
  }
  for (size_t key = 0; key < salts.size(); ++key) {
    if (salts[key] == nullptr) continue;
    return MakeLocatedError("salt names ", KeyLabel{context.keys()[key]}, ", which is not in keys");
  }
  return absl::OkStatus();
}

StageFootprint EstimateFootprint(const Hash& /*hash*/) { return {}; }

}  // namespace sparseprep
