#include "python/bindings/result_writer.h"

#include <initializer_list>
#include <memory>
#include <variant>

namespace sparseprep {
namespace {

using Owner = std::shared_ptr<const void>;

// The array is writable, because nothing else reads the result's memory.
template <class T>
nb::object ToNumpy(const Array<T>& array, std::initializer_list<npy_intp> shape) {
  const nb::capsule owner(new Owner(array.owner()),
                          [](void* pointer) noexcept { delete static_cast<Owner*>(pointer); });
  nb::object result = StealOrThrow(PyArray_SimpleNewFromData(
      shape.size(), shape.begin(), kNumpyType<T>, const_cast<T*>(array.data())));
  if (PyArray_SetBaseObject(AsNumpyArray(result), owner.inc_ref().ptr()) != 0) {
    nb::raise_python_error();
  }
  return result;
}

template <class T>
nb::object ToNumpy(const Array<T>& array) {
  return ToNumpy(array, {std::ssize(array)});
}

nb::object ToNumpy(const Integers& integers) {
  return std::visit([](const auto& array) { return ToNumpy(array); }, integers);
}

// A subclass of str, such as an enum, may print differently from the name that a server returns.
bool HasOnlyPlainStrings(const nb::list& names) {
  for (const nb::handle name : names) {
    if (!PyUnicode_CheckExact(name.ptr())) return false;
  }
  return true;
}

void AddShardFields(const Result& result, nb::dict& fields) {
  nb::list offsets;
  nb::dict key_indices;
  int64_t row_offset = 0;
  int64_t id_offset = 0;
  size_t key_offset = 0;
  offsets.append(nb::make_tuple(0, 0, 0));
  for (size_t index = 0; const Shard& shard : result.shards) {
    if (shard.keys) key_indices[nb::int_(index)] = ToNumpy(*shard.keys);
    row_offset += shard.rows;
    id_offset += shard.ids;
    key_offset += shard.keys ? shard.keys->size() : result.batch.keys.size();
    offsets.append(nb::make_tuple(row_offset, id_offset, key_offset));
    ++index;
  }
  fields[Intern<"_shard_offsets">()] = offsets;
  fields[Intern<"_key_indices">()] = key_indices;
}

}  // namespace

nb::dict BuildResultFields(const RunOutput& output, const nb::list& input_keys) {
  const Result& result = output.result;
  const Batch& batch = result.batch;
  const npy_intp key_count = std::ssize(batch.keys);
  nb::dict fields;
  const nb::list keys =
      output.has_input_keys && HasOnlyPlainStrings(input_keys) ? input_keys : ToList(batch.keys);
  fields[Intern<"_keys">()] = keys;
  fields[Intern<"_batch_size">()] = *batch.batch_size;
  fields[Intern<"_serialized_stats">()] =
      nb::bytes(output.serialized_stats.data(), output.serialized_stats.size());
  AddShardFields(result, fields);

  // The arrays that are narrower than their documented dtypes, which Python widens on demand.
  nb::dict narrow_arrays;
  fields[Intern<"_narrow_arrays">()] = narrow_arrays;
  const auto add_ids = [&](nb::handle name, const Integers& ids) {
    const bool is_narrow =
        batch.id_type == IdType::kInt64 && std::holds_alternative<Array<int32_t>>(ids);
    (is_narrow ? narrow_arrays : fields)[name] = ToNumpy(ids);
  };
  if (result.narrow_lengths) {
    narrow_arrays[Intern<"lengths">()] = ToNumpy(*result.narrow_lengths);
  } else {
    fields[Intern<"lengths">()] = ToNumpy(batch.lengths);
  }
  add_ids(Intern<"values">(), batch.values);
  if (batch.weights) fields[Intern<"weights">()] = ToNumpy(*batch.weights);
  for (const PerIdOutput& per_id_output : kPerIdOutputs) {
    if (const std::optional<Integers>& tensor = result.*per_id_output.tensor) {
      add_ids(nb::str(per_id_output.name.data(), per_id_output.name.size()), *tensor);
    }
  }
  if (result.reverse_indices) {
    add_ids(Intern<"reverse_indices">(), *result.reverse_indices);
    fields[Intern<"original_lengths">()] = ToNumpy(*result.original_lengths);
  }
  if (!batch.unsigned_keys.empty()) {
    nb::list names;
    for (const int32_t index : batch.unsigned_keys) names.append(keys[index]);
    fields[Intern<"_unsigned_keys">()] = nb::tuple(names);
  }
  if (batch.strides) {
    fields[Intern<"_strides">()] = batch.ranks > 1
                                       ? ToNumpy(*batch.strides, {key_count, batch.ranks})
                                       : ToNumpy(*batch.strides);
  }
  if (batch.inverse_indices) {
    narrow_arrays[Intern<"_inverse_indices">()] =
        ToNumpy(*batch.inverse_indices, {key_count, *batch.batch_size});
  }
  if (result.offsets) {
    fields[Intern<"_offsets">()] = ToNumpy(*result.offsets);
    fields[Intern<"_ids_per_key">()] = ToNumpy(*result.ids_per_key);
  }
  return fields;
}

}  // namespace sparseprep
