#include "service/codec/tensor/shared_range.h"

#include "service/codec/wire/wire_reader.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {

absl::Status MergeSharedRange(RopeView message, int depth, SharedRange& range) {
  WireReader reader(message, depth);
  for (Field field; reader.Next(field);) {
    if (field.tag == Tag(v1::SharedRange::kOffsetFieldNumber, WireType::kFixed64)) {
      field.payload.CopyTo(&range.offset);
    } else if (field.tag == Tag(v1::SharedRange::kSizeFieldNumber, WireType::kFixed64)) {
      field.payload.CopyTo(&range.size);
    }
  }
  return reader.status();
}

void AddSharedRange(WireWriter& message, int number, SharedRange range) {
  message.AddNestedMessage(number, [&] {
    message.AddFixed64(v1::SharedRange::kOffsetFieldNumber, range.offset);
    message.AddFixed64(v1::SharedRange::kSizeFieldNumber, range.size);
  });
}

}  // namespace sparseprep
