#include "python/bindings/request_functions.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/status.h"
#include "python/bindings/batch_reader.h"
#include "python/bindings/call_support.h"
#include "python/bindings/table_reader.h"
#include "service/codec/request_batches.h"
#include "service/codec/table_encoder.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// Another thread that takes the GIL may keep it for longer than a smaller copy takes.
constexpr size_t kMinUnlockedBytes = size_t{1} << 20;

// The serialized `batches` or `tables` fields of a request. It is valid while those inputs exist.
struct InputFields {
  Rope rope;
  // The end offset of the bytes that were written to the input segment. Only batches set it.
  size_t written_bytes = 0;
};

std::span<char> ViewWritableBytes(nb::handle array) {
  const bool is_writable = PyArray_Check(array.ptr()) && PyArray_ISCARRAY(AsNumpyArray(array));
  if (!is_writable) {
    throw nb::type_error("expected a writable, contiguous NumPy array");
  }
  PyArrayObject* const bytes = AsNumpyArray(array);
  return {PyArray_BYTES(bytes), static_cast<size_t>(PyArray_NBYTES(bytes))};
}

// Views the arrays of Python `Batch` objects, and keeps them alive.
class BatchList {
 public:
  explicit BatchList(const nb::list& batches) : views_(reader_.ReadBatches(batches)) {
    const std::vector<std::string_view> names = ViewNames(reader_.first_keys());
    first_keys_ = Keys(std::vector<std::string>(names.begin(), names.end()));
    const auto add_array = [&](const auto& array) {
      shared_bytes_ += array.span().size_bytes() + Allocator::kAlignment;
    };
    for (const BatchView& view : views_) {
      const IntegerTensors& integers = view.integers;
      std::visit(add_array, integers.lengths);
      std::visit(add_array, integers.values);
      if (integers.strides) std::visit(add_array, *integers.strides);
      if (integers.inverse_indices) std::visit(add_array, *integers.inverse_indices);
      if (view.weights) add_array(*view.weights);
    }
  }

  size_t shared_bytes() const { return shared_bytes_; }

  nb::object Encode(nb::handle segment, bool repeat_keys, bool defer_narrowing,
                    BufferPool& pool) const {
    const RequestBatchOptions options{.repeat_keys = repeat_keys,
                                      .defer_narrowing = defer_narrowing};
    SharedBlock block{.bytes = ViewWritableBytes(segment)};
    const auto encode = [&]() -> absl::StatusOr<Rope> {
      SP_ASSIGN_OR_RETURN(const std::vector<Batch> batches,
                          ConvertBatches(views_, first_keys_, pool));
      WireWriter request;
      SP_RETURN_IF_ERROR(AddRequestBatches(request, batches, options, block, pool));
      return std::move(request).Finish();
    };
    absl::StatusOr<Rope> rope =
        shared_bytes_ < kMinUnlockedBytes ? encode() : RunWithoutGil(encode);
    if (!rope.ok()) return DescribeFailure(rope.status());
    return nb::cast(InputFields{.rope = *std::move(rope), .written_bytes = block.offset});
  }

 private:
  BatchReader reader_;
  std::vector<BatchView> views_;
  Keys first_keys_;
  size_t shared_bytes_ = 0;
};

absl::StatusOr<Rope> EncodeTableFields(std::span<const Table* const> tables, SharedBlock block) {
  WireWriter request;
  for (const Table* table : tables) {
    const size_t size = block.bytes.empty() ? 0 : CountSharedBytes(*table);
    if (size > block.bytes.size()) return absl::InternalError("the input segment is too small");
    SP_ASSIGN_OR_RETURN(const WireWriter body,
                        EncodeTable(*table, {block.bytes.first(size), block.offset}));
    request.AddMessage(v1::ProcessRequest::kTablesFieldNumber, body);
    block = {block.bytes.subspan(size), block.offset + size};
  }
  return std::move(request).Finish();
}

nb::object EncodeTables(const nb::list& imported_tables, nb::handle segment) {
  std::vector<const Table*> tables;
  for (const nb::handle imported : imported_tables) {
    tables.push_back(&nb::cast<const ImportedTable&>(imported).table);
  }
  const SharedBlock block{.bytes = ViewWritableBytes(segment)};
  absl::StatusOr<Rope> rope = RunWithoutGil([&] { return EncodeTableFields(tables, block); });
  if (!rope.ok()) return DescribeFailure(rope.status());
  return nb::cast(InputFields{.rope = *std::move(rope)});
}

void CopyFields(const InputFields& fields, nb::handle array) {
  const std::span<char> destination = ViewWritableBytes(array);
  if (destination.size() != Size(fields.rope))
    throw nb::value_error("the array has the wrong size");
  std::optional<GilRelease> release;
  if (destination.size() >= kMinUnlockedBytes) release.emplace();
  const bool do_ids_fit = CopyRequestFields(fields.rope, destination.data());
  release.reset();
  if (!do_ids_fit) {
    PyErr_SetString(PyExc_OverflowError, "an id does not fit in int32");
    nb::raise_python_error();
  }
}

}  // namespace

void DefineRequestFunctions(nb::module_& module) {
  nb::class_<InputFields>(module, "InputFields")
      .def("__len__", [](const InputFields& fields) { return Size(fields.rope); })
      .def_ro("written_bytes", &InputFields::written_bytes)
      .def("copy_to", CopyFields);
  nb::class_<BatchList>(module, "BatchList")
      .def(nb::init<const nb::list&>())
      .def_prop_ro("shared_bytes", &BatchList::shared_bytes)
      .def("encode", &BatchList::Encode);
  module.def("encode_tables", EncodeTables);
  module.def("allocate_bytes", [](Py_ssize_t size) {
    return StealOrThrow(PyBytes_FromStringAndSize(nullptr, size));
  });
}

}  // namespace sparseprep
