#pragma once

#include "service/codec/wire/wire_writer.h"
#include "sparseprep/batch.h"

namespace sparseprep {

// Adds the keys of a Batch message.
void AddKeyFields(const Keys& keys, WireWriter& message);

// Writes a Batch message that has only keys, which is also a Table message that has only names.
WireWriter EncodeKeys(const Keys& keys);

}  // namespace sparseprep
