#include "service/codec/key_lists.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

static_assert(kKeyFieldTag == DelimitedTag(v1::Batch::kKeysFieldNumber) &&
              kKeyFieldTag == DelimitedTag(v1::Table::kNamesFieldNumber));

absl::StatusOr<std::string> ReadKeyFields(RopeView message, const RequestLimits& limits,
                                          const KeyListLabels& labels) {
  std::string key_fields;
  int64_t key_count = 0;
  // Key fields are almost always adjacent, so each contiguous run of them is copied at once.
  RopeView run = message;
  size_t run_size = 0;
  WireReader reader(message, /*depth=*/1);
  for (Field field; reader.Next(field);) {
    if (field.tag == kKeyFieldTag) {
      if (key_count == limits.max_keys) {
        return absl::ResourceExhaustedError(
            absl::StrCat(labels.field, ": more than the limit of ", key_count));
      }
      if (std::cmp_greater(field.payload.size(), limits.max_name_bytes)) {
        return absl::ResourceExhaustedError(
            absl::StrCat(labels.field, ": name ", key_count, " has ", field.payload.size(),
                         " bytes; the limit is ", limits.max_name_bytes));
      }
      ++key_count;
      run_size += field.bytes.size();
    } else {
      run.Take(std::exchange(run_size, 0)).AppendTo(key_fields);
      run.Skip(field.bytes.size());
    }
  }
  SP_RETURN_IF_ERROR(reader.status());
  run.First(run_size).AppendTo(key_fields);
  return key_fields;
}

absl::StatusOr<Keys> ParseKeys(const std::string& key_fields, const KeyListLabels& labels) {
  v1::Batch batch;
  // The framing is already validated, so invalid UTF-8 is the only possible error.
  if (!batch.ParseFromString(key_fields)) {
    return MakeInvalidArgumentError(labels.field, ": a name is not valid UTF-8");
  }
  return Keys(std::vector<std::string>(batch.keys().begin(), batch.keys().end()));
}

void KeyListCache::Insert(const std::string& key_fields, const Keys& keys) {
  last_key_list_ = &*key_lists_.try_emplace(key_fields, keys).first;
}

const Keys* KeyListCache::SkipPredictedKeys(WireReader& reader) const {
  if (last_key_list_ == nullptr || !reader.SkipIfNext(last_key_list_->first)) return nullptr;
  return &last_key_list_->second;
}

absl::StatusOr<Keys> KeyListCache::ReadKeys(RopeView message) {
  SP_ASSIGN_OR_RETURN(const std::string key_fields, ReadKeyFields(message, limits_, labels_));
  if (const auto cached = key_lists_.find(key_fields); cached != key_lists_.end()) {
    last_key_list_ = &*cached;
    return cached->second;
  }
  SP_ASSIGN_OR_RETURN(Keys keys, ParseKeys(key_fields, labels_));
  distinct_name_count_ += keys.size();
  if (distinct_name_count_ > kMaxDistinctNames) {
    return absl::ResourceExhaustedError(absl::StrCat(
        labels_.field, ": the ", labels_.messages, "' distinct key lists contain more than ",
        kMaxDistinctNames, " names; use the same key order in every ", labels_.message));
  }
  Insert(key_fields, keys);
  return keys;
}

}  // namespace sparseprep
