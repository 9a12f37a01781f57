// "Key fields" are the serialized `keys` fields of one Batch, or `names` fields of one Table,
// including their tags. They identify a key list without constructing a string for each key.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "service/codec/limits.h"
#include "service/codec/wire/rope.h"
#include "service/codec/wire/wire_reader.h"
#include "sparseprep/batch.h"
#include "sparseprep/keys.h"

namespace sparseprep {

inline constexpr uint32_t kKeyFieldTag = DelimitedTag(1);

// The words for a key list's field and messages in an error message.
struct KeyListLabels {
  const char* field;
  const char* message;
  const char* messages;
};

inline constexpr KeyListLabels kBatchLabels{"keys", "batch", "batches"};
inline constexpr KeyListLabels kTableLabels{"names", "table", "tables"};

// Returns whether `batch` gets `previous_keys` if its message has no keys. A length for each key is
// required, so that a request's size still bounds its key count times its batch count.
inline bool CanInheritKeys(const Batch& batch, const Keys& previous_keys) {
  return !previous_keys.empty() && batch.lengths.size() >= previous_keys.size();
}

// Collects the key fields of a Batch or Table message.
absl::StatusOr<std::string> ReadKeyFields(RopeView message, const RequestLimits& limits,
                                          const KeyListLabels& labels = kBatchLabels);

absl::StatusOr<Keys> ParseKeys(const std::string& key_fields,
                               const KeyListLabels& labels = kBatchLabels);

// Parses the key lists of one request or reply. Messages with equal keys share one Keys.
class KeyListCache {
 public:
  // The limit on the total number of names in the distinct key lists. Each name allocates a string.
  static constexpr size_t kMaxDistinctNames = size_t{1} << 22;

  KeyListCache(const RequestLimits& limits, const KeyListLabels& labels)
      : limits_(limits), labels_(labels) {}

  // Caches `keys` as the parsed form of `key_fields`, and predicts that the next message has them.
  void Insert(const std::string& key_fields, const Keys& keys);

  // If `reader` is at the key fields of the previous message, skips them and returns their keys.
  // Serializers write keys first, so this usually avoids parsing. Otherwise returns null.
  const Keys* SkipPredictedKeys(WireReader& reader) const;

  absl::StatusOr<Keys> ReadKeys(RopeView message);

 private:
  using KeyLists = std::map<std::string, Keys>;

  RequestLimits limits_;
  KeyListLabels labels_;
  KeyLists key_lists_;
  size_t distinct_name_count_ = 0;
  const KeyLists::value_type* last_key_list_ = nullptr;
};

}  // namespace sparseprep
