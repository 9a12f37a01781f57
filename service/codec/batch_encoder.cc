#include "service/codec/batch_encoder.h"

#include <string>

#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

void AddKeyFields(const Keys& keys, WireWriter& message) {
  for (const std::string& key : keys) message.AddString(v1::Batch::kKeysFieldNumber, key);
}

WireWriter EncodeKeys(const Keys& keys) {
  WireWriter message;
  AddKeyFields(keys, message);
  return message;
}

}  // namespace sparseprep
