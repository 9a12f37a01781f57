#include "core/rows/outputs.h"

namespace sparseprep {
namespace {

template <class T>
T* AllocateTensor(int64_t size, Allocator& allocator, Array<T>& tensor) {
  Buffer<T> buffer(allocator, size);
  T* data = buffer.data();
  tensor = std::move(buffer).Finish();
  return data;
}

MutableColumn AllocateColumn(int64_t size, bool wide, Allocator& allocator, Integers& tensor) {
  if (wide) return AllocateTensor(size, allocator, tensor.emplace<Array<int64_t>>());
  return AllocateTensor(size, allocator, tensor.emplace<Array<int32_t>>());
}

}  // namespace

int32_t* AllocateLengths(const OutputFormat& format, int64_t row_count, Result& result) {
  if (format.shared_batch == nullptr) {
    return AllocateTensor(row_count, format.allocator, result.batch.lengths);
  }
  result.batch.lengths = format.shared_batch->lengths;
  return nullptr;
}

void AllocateIds(const OutputFormat& format, int64_t id_count, Result& result, Outputs& outputs) {
  Allocator& allocator = format.allocator;
  Batch& batch = result.batch;
  // The result is read immediately, so cached stores pay off up to twice the usual tensor size.
  outputs.stores = ChooseStoreMode(id_count * (format.wide ? 8 : 4) / 2);
  if (format.SharesIds()) {
    batch.values = format.shared_batch->values;
  } else {
    outputs.values = AllocateColumn(id_count, format.wide, allocator, batch.values);
  }
  if (format.shared_batch != nullptr) {
    batch.weights = format.shared_batch->weights;
  } else if (format.weighted) {
    outputs.weights = {AllocateTensor(id_count, allocator, batch.weights.emplace()),
                       /*wide=*/false};
  }
  for (size_t i = 0; i < kPerIdOutputCount; ++i) {
    if (!format.per_id_outputs[i]) continue;
    Integers& tensor = (result.*kPerIdOutputs[i].tensor).emplace();
    outputs.*kPerIdOutputColumns[i] = AllocateColumn(id_count, format.wide, allocator, tensor);
  }
}

}  // namespace sparseprep
