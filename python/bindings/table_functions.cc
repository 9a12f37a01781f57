#include "python/bindings/table_functions.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "python/bindings/call_support.h"
#include "python/bindings/table_reader.h"
#include "service/codec/plan_decoder.h"
#include "service/codec/table/trim.h"
#include "service/codec/table_encoder.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

std::vector<std::string> CopyNames(nb::handle names) {
  const std::vector<std::string_view> views = ViewNames(names);
  return {views.begin(), views.end()};
}

nb::object ToPython(absl::StatusOr<ImportedTable> imported, int library) {
  if (!imported.ok()) return DescribeFailure(imported.status());
  static_assert(std::to_underlying(TableLibrary::kPolars) == v1::Table::LIBRARY_POLARS);
  imported->table.library = static_cast<TableLibrary>(library);
  return nb::cast(*std::move(imported));
}

// For an invalid plan it returns None too, and the run reports the error.
nb::object ListColumns(const nb::bytes& plan_fields) {
  const absl::StatusOr<Plan> plan = DecodePlan({plan_fields.c_str(), plan_fields.size()});
  if (!plan.ok() || plan->stages.empty()) return nb::none();
  const auto* extract = std::get_if<Extract>(&plan->stages.front());
  const auto names = extract == nullptr ? std::nullopt : ListRequiredColumns(*extract);
  return names ? nb::object(ToList(*names)) : nb::none();
}

nb::object Trim(const ImportedTable& source, BufferPool& pool, bool copy_buffers) {
  absl::StatusOr<Table> trimmed = RunWithoutGil([&] {
    absl::StatusOr<Table> table = TrimTable(source.table, pool);
    if (table.ok() && copy_buffers) CopyBuffers(*table, pool);
    return table;
  });
  if (!trimmed.ok()) return DescribeFailure(trimmed.status());
  return nb::cast(ImportedTable{.numpy_arrays = copy_buffers ? nb::object() : source.numpy_arrays,
                                .table = *std::move(trimmed)});
}

size_t CountBufferBytes(const ColumnChunk& chunk) {
  size_t size = chunk.dictionary ? CountBufferBytes(*chunk.dictionary) : 0;
  for (const Array<char>& buffer : chunk.buffers) size += buffer.size();
  for (const ColumnChunk& child : chunk.children) size += CountBufferBytes(child);
  return size;
}

size_t CountTableBytes(const ImportedTable& imported) {
  size_t size = 0;
  for (const std::vector<ColumnChunk>& column : imported.table.columns) {
    for (const ColumnChunk& chunk : column) size += CountBufferBytes(chunk);
  }
  return size;
}

}  // namespace

void DefineTableFunctions(nb::module_& module) {
  nb::class_<BufferPool>(module, "BufferPool").def(nb::init<size_t>());
  nb::class_<ImportedTable>(module, "Table")
      .def("attach_dictionary", AttachDictionary)
      .def("trim", Trim)
      .def("count_bytes", CountTableBytes)
      .def("count_shared_bytes",
           [](const ImportedTable& imported) { return CountSharedBytes(imported.table); })
      .def("count_cells", [](const ImportedTable& imported) {
        return static_cast<double>(imported.table.row_count) *
               static_cast<double>(imported.table.names.size());
      });
  module.def("list_required_columns", ListColumns);
  module.def("import_stream", [](nb::handle capsule, int library) {
    return ToPython(ImportStream(capsule, std::nullopt), library);
  });
  module.def("import_stream", [](nb::handle capsule, int library, const nb::list& names) {
    return ToPython(ImportStream(capsule, CopyNames(names)), library);
  });
  module.def("import_batch", [](nb::handle schema, nb::handle array, int library) {
    return ToPython(ImportBatch(schema, array), library);
  });
  module.def("import_columns",
             [](const nb::list& names, const nb::list& columns, int64_t row_count, int library) {
               return ToPython(ImportColumns(CopyNames(names), columns, row_count), library);
             });
}

}  // namespace sparseprep
