#include "python/bindings/batch_reader.h"

#include <algorithm>
#include <string>
#include <utility>

#include "service/codec/wire/wire_writer.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// Reading the instance dict of a `Batch` costs less than its attributes. A shard's dict omits the
// fields that are None or lazy.
class BatchFields {
 public:
  explicit BatchFields(nb::handle batch)
      : batch_(batch), dict_(StealOrThrow(PyObject_GenericGetDict(batch.ptr(), nullptr))) {}

  template <Name kName>
  nb::object Get() const {
    PyObject* const value = PyDict_GetItem(dict_.ptr(), Intern<kName>().ptr());
    return value == nullptr ? nb::getattr(batch_, Intern<kName>()) : nb::borrow(value);
  }

 private:
  nb::handle batch_;
  nb::object dict_;
};

}  // namespace

ProgramSource MakeProgramSource(std::string_view serialized_plan,
                                std::span<const std::string_view> keys) {
  WireWriter plan_fields;
  plan_fields.AddString(v1::ProcessRequest::kPlanFieldNumber, serialized_plan);
  WireWriter key_fields;
  for (const std::string_view name : keys) key_fields.AddString(v1::Batch::kKeysFieldNumber, name);
  const auto finish = [](WireWriter& fields) {
    const absl::StatusOr<Rope> rope = std::move(fields).Finish();
    if (!rope.ok()) throw nb::value_error(rope.status().ToString().c_str());
    return Flatten(*rope);
  };
  return {.plan_fields = finish(plan_fields), .key_fields = finish(key_fields)};
}

RunRequest BatchReader::ReadRequest(std::string_view serialized_plan, const nb::list& batches) {
  std::vector<BatchView> views = ReadBatches(batches);
  return {.source = MakeProgramSource(serialized_plan, ViewNames(first_keys_)),
          .batches = std::move(views)};
}

std::vector<BatchView> BatchReader::ReadBatches(const nb::list& batches) {
  const size_t batch_count = batches.size();
  first_keys_ = batch_count == 0 ? nb::list() : nb::list(BatchFields(batches[0]).Get<"keys">());
  std::vector<BatchView> views;
  views.reserve(batch_count);
  arrays_.reserve(2 * batch_count);
  for (const nb::handle batch : batches) views.push_back(ReadBatch(batch));
  return views;
}

BatchView BatchReader::ReadBatch(nb::handle batch) {
  const BatchFields fields(batch);
  BatchView view{.keys = ReadKeys(fields.Get<"keys">()),
                 .integers = {.lengths = ViewIntegers(fields.Get<"lengths">()),
                              .values = ViewIntegers(fields.Get<"values">())},
                 .batch_size = nb::cast<int64_t>(fields.Get<"batch_size">())};
  if (nb::object weights = fields.Get<"weights">(); !weights.is_none()) {
    view.weights = ViewArray<float>(std::move(weights));
  }
  if (nb::object strides = fields.Get<"strides">(); !strides.is_none()) {
    view.integers.strides = ViewIntegers(std::move(strides));
    PyArrayObject* const array = AsNumpyArray(arrays_.back());
    // As in a request message, a width of 0 means 1.
    if (PyArray_NDIM(array) == 2) view.ranks = std::max<int64_t>(PyArray_DIM(array, 1), 1);
  }
  if (nb::object indices = fields.Get<"inverse_indices">(); !indices.is_none()) {
    view.integers.inverse_indices = ViewIntegers(std::move(indices));
  }
  if (nb::len(fields.Get<"unsigned_keys">()) != 0) {
    for (const nb::handle index : batch.attr("_list_unsigned_key_indices")()) {
      view.unsigned_keys.push_back(nb::cast<int32_t>(index));
    }
  }
  return view;
}

std::optional<Keys> BatchReader::ReadKeys(nb::object keys) {
  if (keys.equal(first_keys_)) return std::nullopt;
  if (!other_keys_ || !keys.equal(other_list_)) {
    const std::vector<std::string_view> names = ViewNames(keys);
    other_keys_ = Keys(std::vector<std::string>(names.begin(), names.end()));
    other_list_ = std::move(keys);
  }
  return other_keys_;
}

Integers BatchReader::ViewIntegers(nb::object array) {
  if (PyArray_Check(array.ptr()) && PyArray_TYPE(AsNumpyArray(array)) == NPY_INT32) {
    return ViewArray<int32_t>(std::move(array));
  }
  return ViewArray<int64_t>(std::move(array));
}

template <class T>
Array<T> BatchReader::ViewArray(nb::object array) {
  // `Batch` has already converted the dtype and layout, but it accepts a misaligned array.
  const bool is_viewable = PyArray_Check(array.ptr()) &&
                           PyArray_TYPE(AsNumpyArray(array)) == kNumpyType<T> &&
                           PyArray_ISCARRAY_RO(AsNumpyArray(array));
  if (!is_viewable) {
    array = StealOrThrow(PyArray_FROM_OTF(array.ptr(), kNumpyType<T>, NPY_ARRAY_CARRAY_RO));
  }
  PyArrayObject* const elements = AsNumpyArray(arrays_.emplace_back(std::move(array)));
  return {
      {static_cast<const T*>(PyArray_DATA(elements)), static_cast<size_t>(PyArray_SIZE(elements))},
      /*owner=*/nullptr};
}

}  // namespace sparseprep
