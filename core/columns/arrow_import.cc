#include <algorithm>
#include <deque>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "core/base/arrow_abi.h"
#include "core/base/arrow_type.h"
#include "core/base/located_error.h"
#include "core/base/status.h"
#include "core/columns/array_view.h"
#include "sparseprep/arrow.h"

namespace sparseprep {
namespace {

using Kind = ArrowType::Kind;
using ColumnNames = std::optional<std::vector<std::string>>;

// Owns one of the interface's structs.
template <class Struct>
struct Owned {
  Owned() = default;
  // Marks `source` as released, which is how the interface moves a struct.
  explicit Owned(Struct& source) : value(source) { source.release = nullptr; }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (!is_released()) value.release(&value);
  }

  bool is_released() const { return value.release == nullptr; }

  Struct value{};
};

// The owner of all of a table's buffers.
using Batches = std::deque<Owned<ArrowArray>>;

// Stands for an array without elements of any type.
constexpr ArrowArray kEmptyArray{};

absl::Status CheckRange(const ArrowArray& array) {
  // Keeps the sizes of offsets and views far from overflow.
  constexpr int64_t kMaxLength = int64_t{1} << 56;
  if (std::min(array.length, array.offset) >= 0 &&
      std::max(array.length, array.offset) <= kMaxLength) {
    return absl::OkStatus();
  }
  return MakeMalformedArrayError(
      absl::StrCat("its length is ", array.length, " and its offset is ", array.offset));
}

absl::Status CheckChildCount(const ArrowSchema& schema, const ArrowArray& array) {
  if (&array == &kEmptyArray || array.n_children == schema.n_children) return absl::OkStatus();
  return MakeMalformedArrayError(absl::StrCat("it has ", array.n_children,
                                              " children, but its schema has ", schema.n_children));
}

const ArrowArray& GetChild(const ArrowArray& array, int64_t index) {
  return &array == &kEmptyArray ? kEmptyArray : *array.children[index];
}

std::string_view GetName(const ArrowSchema& schema) {
  return schema.name != nullptr ? schema.name : "";
}

// Returns the number of buffers that a ColumnChunk of `type` has, not counting a view array's data.
int64_t CountBuffers(ArrowType type) {
  switch (type.kind) {
    case Kind::kNull:
    case Kind::kRunEnd:
    case Kind::kFixedList:
    case Kind::kStruct:
    case Kind::kOther:
      return type.has_validity ? 1 : 0;
    case Kind::kBinary:
    case Kind::kListView:
      return 3;
    default:
      return 2;
  }
}

// Returns whether a feature may read the children. It reads no struct but the entries of a map.
bool AreChildrenRead(ArrowType type, int64_t child_count) {
  return type.kind == Kind::kStruct ? child_count == 2 : type.kind != Kind::kOther;
}

// Sets the buffers of `chunk`, with the sizes that its type, offset and length imply.
absl::Status ViewBuffers(const ArrowArray& array, ArrowType type,
                         const std::shared_ptr<const void>& owner, ColumnChunk& chunk) {
  const int64_t buffer_count = CountBuffers(type);
  chunk.buffers.resize(buffer_count);
  // Some libraries give an array without elements no offsets.
  if (chunk.length == 0) return absl::OkStatus();
  const int64_t expected_count = buffer_count + (type.kind == Kind::kBinaryView ? 1 : 0);
  if (array.n_buffers < expected_count) {
    return MakeMalformedArrayError(absl::StrCat("format ", Quote(chunk.format), " needs ",
                                                expected_count, " buffers, but has ",
                                                array.n_buffers));
  }
  const auto view_buffer = [&](int64_t index, int64_t count, int64_t width) {
    const auto* data = static_cast<const char*>(array.buffers[index]);
    int64_t size = 0;
    if (count < 0 || __builtin_mul_overflow(count, width, &size) || (data == nullptr && size > 0)) {
      return MakeMalformedArrayError(
          absl::StrCat("buffer ", index, " cannot have ", count, " elements of ", width, " bytes"));
    }
    if (size > 0) chunk.buffers[index] = {{data, static_cast<size_t>(size)}, owner};
    return absl::OkStatus();
  };

  const int64_t end = chunk.offset + chunk.length;
  if (type.has_validity &&
      (array.null_count > 0 || (array.null_count < 0 && array.buffers[0] != nullptr))) {
    SP_RETURN_IF_ERROR(view_buffer(0, (end + 7) / 8, 1));
  }
  if (buffer_count < 2) return absl::OkStatus();
  switch (type.kind) {
    case Kind::kBoolean:
      return view_buffer(1, (end + 7) / 8, 1);
    case Kind::kList:
    case Kind::kMap:
      return view_buffer(1, end + 1, type.width);
    case Kind::kListView:
      SP_RETURN_IF_ERROR(view_buffer(1, end, type.width));
      return view_buffer(2, end, type.width);
    case Kind::kBinary: {
      SP_RETURN_IF_ERROR(view_buffer(1, end + 1, type.width));
      const char* offsets = chunk.buffers[1].data();
      return view_buffer(
          2,
          type.width == 4 ? LoadElement<int32_t>(offsets, end) : LoadElement<int64_t>(offsets, end),
          1);
    }
    case Kind::kBinaryView: {
      // The last buffer has the size of each data buffer.
      const int64_t last = array.n_buffers - 1;
      const auto* sizes = static_cast<const char*>(array.buffers[last]);
      if (sizes == nullptr && last > 2) return MakeMalformedArrayError("it has no buffer sizes");
      chunk.buffers.resize(last);
      for (int64_t index = 2; index < last; ++index) {
        SP_RETURN_IF_ERROR(view_buffer(index, LoadElement<int64_t>(sizes, index - 2), 1));
      }
      return view_buffer(1, end, kViewBytes);
    }
    default:
      return view_buffer(1, end, type.width);
  }
}

// Sets `chunk` to the `length` elements of `array` from index `first`. `depth` is 1 for a column.
absl::Status ImportChunk(const ArrowSchema& schema, const ArrowArray& array, int64_t first,
                         int64_t length, int depth, const std::shared_ptr<const void>& owner,
                         ColumnChunk& chunk) {
  if (depth > kMaxColumnDepth) {
    return MakeInvalidArgumentError("its arrays are nested more than ", kMaxColumnDepth, " deep");
  }
  SP_RETURN_IF_ERROR(CheckRange(array));
  if (first + length > array.length) {
    return MakeMalformedArrayError(
        absl::StrCat("its length is ", array.length, "; expected at least ", first + length));
  }
  chunk.format = schema.format;
  chunk.length = length;
  chunk.offset = length > 0 ? array.offset + first : 0;
  const ArrowType type = ParseArrowFormat(chunk.format);
  SP_RETURN_IF_ERROR(ViewBuffers(array, type, owner, chunk));

  if (schema.dictionary != nullptr) {
    const ArrowArray* entries = &array == &kEmptyArray ? &array : array.dictionary;
    if (entries == nullptr) return MakeMalformedArrayError("it has no dictionary");
    auto dictionary = std::make_shared<ColumnChunk>();
    chunk.dictionary = dictionary;
    return ImportChunk(*schema.dictionary, *entries, 0, entries->length, depth + 1, owner,
                       *dictionary);
  }
  if (!AreChildrenRead(type, schema.n_children)) return absl::OkStatus();
  SP_RETURN_IF_ERROR(CheckChildCount(schema, array));
  for (int64_t index = 0; index < schema.n_children; ++index) {
    const ArrowSchema& field = *schema.children[index];
    const ArrowArray& elements = GetChild(array, index);
    ColumnChunk& child = chunk.children.emplace_back();
    if (type.kind == Kind::kStruct) child.name = GetName(field);
    SP_RETURN_IF_ERROR(ImportChunk(field, elements, 0, elements.length, depth + 1, owner, child));
  }
  return absl::OkStatus();
}

// Returns the indices of the fields of `schema` that `columns` lists.
absl::StatusOr<std::vector<int64_t>> SelectFields(const ArrowSchema& schema,
                                                  const ColumnNames& columns) {
  if (ParseArrowFormat(schema.format).kind != Kind::kStruct) {
    return MakeInvalidArgumentError("the Arrow data is one column of type ",
                                    DescribeArrowFormat(schema.format), "; expected a table");
  }
  absl::flat_hash_set<std::string_view> required_names;
  if (columns) required_names = {columns->begin(), columns->end()};
  absl::flat_hash_set<std::string_view> selected_names;
  selected_names.reserve(columns ? columns->size() : schema.n_children);
  std::vector<int64_t> fields;
  for (int64_t field = 0; field < schema.n_children; ++field) {
    const std::string_view name = GetName(*schema.children[field]);
    if (columns && !required_names.contains(name)) continue;
    if (!selected_names.insert(name).second) {
      return MakeLocatedError(KeyLabel{name, "column"}, ": several columns have this name");
    }
    fields.push_back(field);
  }
  return fields;
}

// A struct array, unlike a record batch, may have null rows, whose fields have arbitrary values.
absl::Status CheckNoNullRows(const ArrowArray& batch, int64_t first_row) {
  if (batch.null_count == 0 || batch.n_buffers < 1) return absl::OkStatus();
  const auto* validity = static_cast<const char*>(batch.buffers[0]);
  for (int64_t row = 0; validity != nullptr && row < batch.length; ++row) {
    if (LoadBit(validity, batch.offset + row) != 0) continue;
    return MakeLocatedError(RowLabel{first_row + row},
                            " is a null struct; expected a table, in which only values are null");
  }
  return absl::OkStatus();
}

// `fields` has the index in `schema` of each column of `table`.
absl::Status AppendBatch(const ArrowSchema& schema, const ArrowArray& batch,
                         const std::vector<int64_t>& fields,
                         const std::shared_ptr<const void>& owner, Table& table) {
  SP_RETURN_IF_ERROR(CheckRange(batch));
  SP_RETURN_IF_ERROR(CheckChildCount(schema, batch));
  SP_RETURN_IF_ERROR(CheckNoNullRows(batch, table.row_count));
  for (size_t column = 0; column < fields.size(); ++column) {
    const absl::Status status =
        ImportChunk(*schema.children[fields[column]], GetChild(batch, fields[column]), batch.offset,
                    batch.length, /*depth=*/1, owner, table.columns[column].emplace_back());
    if (!status.ok()) return PrependLocation(status, KeyLabel{table.names[column], "column"}, ": ");
  }
  if (__builtin_add_overflow(table.row_count, batch.length, &table.row_count)) {
    return MakeInvalidArgumentError("the table's row count overflows int64");
  }
  return absl::OkStatus();
}

absl::StatusOr<Table> ImportBatches(const ArrowSchema& schema, const std::vector<int64_t>& fields,
                                    const std::shared_ptr<const Batches>& batches) {
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const int64_t field : fields) names.emplace_back(GetName(*schema.children[field]));
  Table table{.names = Keys(std::move(names))};
  table.columns.resize(fields.size());
  for (std::vector<ColumnChunk>& chunks : table.columns) chunks.reserve(batches->size());
  const std::shared_ptr<const void> owner = batches;
  for (const Owned<ArrowArray>& batch : *batches) {
    if (batch.value.length == 0) continue;
    SP_RETURN_IF_ERROR(AppendBatch(schema, batch.value, fields, owner, table));
  }
  // A column's type decides whether its key has weights or unsigned ids, even without rows.
  if (table.row_count == 0) {
    SP_RETURN_IF_ERROR(AppendBatch(schema, kEmptyArray, fields, owner, table));
  }
  return table;
}

absl::Status CheckStreamCall(ArrowArrayStream& stream, int error_number) {
  if (error_number == 0) return absl::OkStatus();
  const char* message = stream.get_last_error(&stream);
  return MakeInvalidArgumentError("reading the Arrow stream failed with errno ", error_number, ": ",
                                  message != nullptr ? message : "it has no error message");
}

}  // namespace

absl::StatusOr<Table> ImportArrowStream(ArrowArrayStream* stream, const ColumnNames& columns) {
  Owned<ArrowArrayStream> owned_stream(*stream);
  if (owned_stream.is_released()) {
    return MakeInvalidArgumentError("the Arrow stream has already been consumed");
  }
  ArrowArrayStream& source = owned_stream.value;
  Owned<ArrowSchema> schema;
  SP_RETURN_IF_ERROR(CheckStreamCall(source, source.get_schema(&source, &schema.value)));
  SP_ASSIGN_OR_RETURN(const std::vector<int64_t> fields, SelectFields(schema.value, columns));
  const auto batches = std::make_shared<Batches>();
  do {
    ArrowArray& batch = batches->emplace_back().value;
    SP_RETURN_IF_ERROR(CheckStreamCall(source, source.get_next(&source, &batch)));
  } while (!batches->back().is_released());
  batches->pop_back();
  return ImportBatches(schema.value, fields, batches);
}

absl::StatusOr<Table> ImportArrowBatch(ArrowSchema* schema, ArrowArray* batch,
                                       const ColumnNames& columns) {
  const Owned<ArrowSchema> owned_schema(*schema);
  const auto batches = std::make_shared<Batches>();
  if (batches->emplace_back(*batch).is_released() || owned_schema.is_released()) {
    return MakeInvalidArgumentError("the Arrow batch has already been consumed");
  }
  SP_ASSIGN_OR_RETURN(const std::vector<int64_t> fields, SelectFields(owned_schema.value, columns));
  return ImportBatches(owned_schema.value, fields, batches);
}

}  // namespace sparseprep
