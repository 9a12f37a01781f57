#include "python/bindings/table_reader.h"

#include <bit>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/arrow_abi.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "python/bindings/call_support.h"
#include "sparseprep/arrow.h"

namespace sparseprep {
namespace {

// The capsule releases the struct, unless a consumer has done so.
template <class Struct>
Struct* GetStruct(nb::handle capsule, const char* capsule_name) {
  void* const pointer = PyCapsule_GetPointer(capsule.ptr(), capsule_name);
  if (pointer == nullptr) nb::raise_python_error();
  return static_cast<Struct*>(pointer);
}

ArrowArrayStream* GetStream(nb::handle capsule) {
  return GetStruct<ArrowArrayStream>(capsule, "arrow_array_stream");
}

// The storage of a struct array that has one child, and owns it.
struct SingleFieldStruct {
  ArrowArray child{};
  ArrowArray* child_pointer = &child;
  const void* validity = nullptr;

  ~SingleFieldStruct() {
    if (child.release != nullptr) child.release(&child);
  }
};

// The import takes only structs of columns, so this wraps the chunk in one.
absl::StatusOr<Table> ImportAsStruct(ArrowSchema* type, std::unique_ptr<SingleFieldStruct> chunk) {
  ArrowSchema schema{};
  schema.format = "+s";
  schema.n_children = 1;
  schema.children = &type;
  schema.release = [](ArrowSchema* released) { released->release = nullptr; };
  ArrowArray array{};
  array.length = chunk->child.length;
  array.n_buffers = array.n_children = 1;
  array.buffers = &chunk->validity;
  array.children = &chunk->child_pointer;
  array.private_data = chunk.release();
  array.release = [](ArrowArray* released) {
    delete static_cast<SingleFieldStruct*>(released->private_data);
    released->release = nullptr;
  };
  return ImportArrowBatch(&schema, &array);
}

absl::StatusOr<std::vector<ColumnChunk>> ImportChunks(const std::string& name,
                                                      ArrowArrayStream* stream) {
  const auto make_error = [&] {
    const char* const cause = stream->get_last_error(stream);
    return PrependLocation(absl::InvalidArgumentError(cause == nullptr ? "export failed" : cause),
                           KeyLabel{name, "column"}, ": ");
  };
  ArrowSchema type{};
  if (stream->get_schema(stream, &type) != 0) return make_error();
  const absl::Cleanup release_type = [&] { type.release(&type); };
  ArrowSchema named_type = type;
  named_type.name = name.c_str();
  std::vector<ColumnChunk> chunks;
  while (true) {
    auto chunk = std::make_unique<SingleFieldStruct>();
    if (stream->get_next(stream, &chunk->child) != 0) return make_error();
    if (chunk->child.release == nullptr) {
      if (!chunks.empty()) return chunks;
      chunk->child = {};  // An empty chunk keeps the type of a column that has none.
    }
    SP_ASSIGN_OR_RETURN(Table table, ImportAsStruct(&named_type, std::move(chunk)));
    for (ColumnChunk& imported : table.columns.front()) chunks.push_back(std::move(imported));
  }
}

// Returns the Arrow format of a NumPy array's elements.
char GetFormat(PyArrayObject* array) {
  // By the base-2 logarithm of the element's size.
  const std::string_view formats = PyArray_ISFLOAT(array)    ? "?efg"
                                   : PyArray_ISSIGNED(array) ? "csil"
                                                             : "CSIL";
  return formats.at(std::countr_zero(static_cast<size_t>(PyArray_ITEMSIZE(array))));
}

ColumnChunk ViewNumbers(nb::handle column, nb::list& owners) {
  // This copies only an array that is strided or has the other byte order.
  const nb::object owner = StealOrThrow(PyArray_CheckFromAny(
      column.ptr(), nullptr, 1, 1, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_NOTSWAPPED, nullptr));
  owners.append(owner);
  PyArrayObject* const array = AsNumpyArray(owner);
  ColumnChunk chunk{.format = std::string(1, GetFormat(array)), .length = PyArray_DIM(array, 0)};
  chunk.buffers.resize(2);
  chunk.buffers[1] = {{PyArray_BYTES(array), static_cast<size_t>(PyArray_NBYTES(array))}, nullptr};
  return chunk;
}

}  // namespace

absl::StatusOr<ImportedTable> ImportStream(nb::handle capsule,
                                           const std::optional<std::vector<std::string>>& names) {
  ArrowArrayStream* const stream = GetStream(capsule);
  absl::StatusOr<Table> table;
  {
    // The producer may wait for a thread that needs the GIL, so this must not block a fork either.
    const GilRelease release;
    table = ImportArrowStream(stream, names);
  }
  if (!table.ok()) return table.status();
  return ImportedTable{.table = *std::move(table)};
}

absl::StatusOr<ImportedTable> ImportBatch(nb::handle schema_capsule, nb::handle array_capsule) {
  SP_ASSIGN_OR_RETURN(Table table,
                      ImportArrowBatch(GetStruct<ArrowSchema>(schema_capsule, "arrow_schema"),
                                       GetStruct<ArrowArray>(array_capsule, "arrow_array")));
  return ImportedTable{.table = std::move(table)};
}

absl::StatusOr<ImportedTable> ImportColumns(std::vector<std::string> names, const nb::list& columns,
                                            int64_t row_count) {
  nb::list owners;
  Table table{.names = Keys(std::move(names)), .row_count = row_count};
  table.columns.resize(table.names.size());
  for (size_t i = 0; i < table.names.size(); ++i) {
    const nb::object column = columns[i];
    if (PyArray_Check(column.ptr())) {
      table.columns[i].push_back(ViewNumbers(column, owners));
    } else {
      SP_ASSIGN_OR_RETURN(table.columns[i], ImportChunks(table.names[i], GetStream(column)));
    }
  }
  return ImportedTable{.numpy_arrays = std::move(owners), .table = std::move(table)};
}

void AttachDictionary(ImportedTable& imported, const nb::list& column_indices,
                      const ImportedTable& entries) {
  const std::vector<ColumnChunk>& entry_chunks = entries.table.columns.at(0);
  if (entry_chunks.size() != 1 || entry_chunks.front().buffers.empty()) {
    throw nb::value_error("expected a dictionary with one chunk");
  }
  const auto dictionary = std::make_shared<const ColumnChunk>(entry_chunks.front());
  for (const nb::handle index : column_indices) {
    for (ColumnChunk& chunk : imported.table.columns.at(nb::cast<size_t>(index))) {
      ColumnChunk* codes = &chunk;
      while (!codes->children.empty()) codes = &codes->children.front();
      codes->dictionary = dictionary;
    }
  }
}

}  // namespace sparseprep
