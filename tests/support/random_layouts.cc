// Encodes logical columns in random, valid Arrow layouts. Every element that no row uses is garbage
// that features would reject, where the type has such values.

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/random_schema.h"
#include "tests/support/random_tables.h"

namespace sparseprep::test {
namespace {

using Kind = Schema::Kind;
using DatumPointers = std::vector<const Datum*>;

// Appends the low `width` bytes of `number`, extending its sign.
void AppendInteger(Int128 number, int64_t width, std::string& bytes) {
  for (int64_t byte = 0; byte < width; ++byte, number >>= 8) bytes += static_cast<char>(number);
}

template <class T>
void AppendBytes(T item, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&item), sizeof(item));
}

void AppendNumber(const Value& value, int64_t width, std::string& bytes) {
  const auto* number = std::get_if<double>(&value);
  if (number == nullptr) return AppendInteger(std::get<Int128>(value), width, bytes);
  if (width == 2) return AppendBytes(static_cast<_Float16>(*number), bytes);
  width == 4 ? AppendBytes(static_cast<float>(*number), bytes) : AppendBytes(*number, bytes);
}

// Returns a string that is equal only for equal data.
std::string Serialize(const Datum& datum) {
  if (datum.is_null) return "n";
  std::string bytes = "v";
  if (const auto* text = std::get_if<std::string>(&datum.value)) {
    AppendBytes(text->size(), bytes);
    bytes += *text;
  } else if (datum.value != Value()) {
    AppendNumber(datum.value, 16, bytes);
  }
  for (const Datum& child : datum.children) bytes += Serialize(child);
  return bytes + ")";
}

class ChunkEncoder {
 public:
  explicit ChunkEncoder(RandomGenerator& rng) : rng_(rng) {}

  // Whether an index or a run end did not fit its type.
  bool has_overflowed() const { return has_overflowed_; }

  ColumnChunk Encode(const Schema& schema, DatumPointers items) {
    ColumnChunk chunk{.format = schema.format, .length = std::ssize(items), .name = schema.name};
    if (is_sliced_ && rng_.BernoulliOneIn(2)) {
      chunk.offset = rng_.Choose({0, 1, 3, 8, 9, schema.kind == Kind::kFixedList ? 2 : 67});
      DatumPointers padded;
      AppendGarbage(schema, chunk.offset, padded);
      padded.append_range(items);
      AppendGarbage(schema, rng_.UniformBelow(3), padded);
      items = std::move(padded);
    }
    if (schema.kind == Kind::kRunEnd) {
      EncodeRuns(schema, items, chunk);
    } else if (schema.kind == Kind::kDictionary) {
      EncodeDictionary(schema, items, chunk);
    } else if (schema.kind != Kind::kNull) {
      EncodeValidity(schema, items, chunk);
      EncodeContents(schema, items, chunk);
    }
    return chunk;
  }

 private:
  void AddBuffer(const std::string& bytes, ColumnChunk& chunk) {
    const size_t shift = is_misaligned_ ? rng_.UniformBelow(8) : 0;
    chunk.buffers.push_back(
        MakeExactSizeArray<char>(std::string(shift, '?') + bytes).Slice(shift, bytes.size()));
  }

  void AddBitmap(const std::vector<bool>& bits, ColumnChunk& chunk) {
    std::string bytes((bits.size() + 7) / 8, static_cast<char>(rng_.NextBits()));
    for (size_t index = 0; index < bits.size(); ++index) {
      bytes[index / 8] = (bytes[index / 8] & ~(1 << index % 8)) | (bits[index] << index % 8);
    }
    AddBuffer(bytes, chunk);
  }

  void AppendGarbage(const Schema& schema, int64_t count, DatumPointers& items) {
    for (; count > 0; --count) items.push_back(&storage_.emplace_back(MakeGarbage(rng_, schema)));
  }

  const Datum* StoreIndex(int64_t index, int64_t width) {
    has_overflowed_ |= width < 4 && index >> (8 * width - 1) != 0;
    return &storage_.emplace_back(Datum{.value = Int128{index}});
  }

  // Adds the validity bitmap, and replaces each null in `items` with garbage.
  void EncodeValidity(const Schema& schema, DatumPointers& items, ColumnChunk& chunk) {
    std::vector<bool> validity;
    for (const Datum*& item : items) {
      validity.push_back(!item->is_null);
      if (item->is_null) item = &storage_.emplace_back(MakeGarbage(rng_, schema));
    }
    if (!std::ranges::contains(validity, false) && !rng_.BernoulliOneIn(4)) validity.clear();
    AddBitmap(validity, chunk);
  }

  void EncodeContents(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    std::string bytes;
    std::vector<bool> bits;
    switch (schema.kind) {
      case Kind::kBoolean:
        for (const Datum* item : items) bits.push_back(item->value != Value(Int128{0}));
        return AddBitmap(bits, chunk);
      case Kind::kNumber:
        for (const Datum* item : items) AppendNumber(item->value, schema.width, bytes);
        return AddBuffer(bytes, chunk);
      case Kind::kFixedString:
      case Kind::kString:
        return EncodeStrings(schema, items, chunk);
      case Kind::kStringView:
        return EncodeStringViews(items, chunk);
      case Kind::kListView:
        return EncodeListViews(schema, items, chunk);
      case Kind::kStruct:
        for (size_t field = 0; field < schema.children.size(); ++field) {
          DatumPointers values;
          for (const Datum* item : items) values.push_back(&item->children[field]);
          chunk.children.push_back(Encode(schema.children[field], values));
        }
        return;
      default:
        return EncodeLists(schema, items, chunk);
    }
  }

  void EncodeStrings(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    const bool has_offsets = schema.kind == Kind::kString;
    std::string bytes(has_offsets && is_sliced_ ? rng_.UniformBelow(4) : 0, '|');
    std::string offsets;
    AppendInteger(bytes.size(), schema.width, offsets);
    for (const Datum* item : items) {
      bytes += std::get<std::string>(item->value);
      AppendInteger(bytes.size(), schema.width, offsets);
    }
    if (has_offsets) AddBuffer(items.empty() && rng_.BernoulliOneIn(2) ? "" : offsets, chunk);
    AddBuffer(bytes, chunk);
  }

  std::vector<size_t> GenerateStorageOrder(size_t count) {
    std::vector<size_t> order(count);
    std::ranges::iota(order, 0);
    if (rng_.BernoulliOneIn(2)) rng_.Shuffle(order);
    return order;
  }

  void EncodeStringViews(const DatumPointers& items, ColumnChunk& chunk) {
    constexpr size_t kViewBytes = 16;
    const Array<char> validity = chunk.buffers[0];
    // A builder appends every string to one buffer.
    const bool is_appended = rng_.BernoulliOneIn(2);
    std::vector<std::string> data(is_appended ? 1 : rng_.UniformBetween(1, 3));
    std::string views(kViewBytes * items.size(), '\0');
    std::map<std::string, std::string> stored_views;
    for (const size_t index : GenerateStorageOrder(items.size())) {
      const auto& text = std::get<std::string>(items[index]->value);
      std::string& view = stored_views[text];
      if (view.empty() || is_appended || rng_.BernoulliOneIn(2)) {
        view.clear();
        AppendInteger(text.size(), 4, view);
        view += text.substr(0, text.size() <= 12 ? 12 : 4);
        if (text.size() > 12) {
          const int64_t buffer = rng_.UniformBelow(std::ssize(data));
          AppendInteger(buffer, 4, view);
          AppendInteger(data[buffer].size(), 4, view);
          data[buffer] += text;
        }
      }
      const bool is_null = !validity.empty() && (validity[index / 8] >> index % 8 & 1) == 0;
      const std::string stored = is_null ? std::string(kViewBytes, '\x7F') : view;
      views.replace(kViewBytes * index, stored.size(), stored);
    }
    AddBuffer(views, chunk);
    while (!data.empty() && data.back().empty()) data.pop_back();
    for (const std::string& bytes : data) AddBuffer(bytes, chunk);
  }

  void EncodeLists(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    const bool has_offsets = schema.kind == Kind::kList;
    const int64_t offset_width = has_offsets ? schema.width : 0;
    DatumPointers elements;
    if (has_offsets && is_sliced_)
      AppendGarbage(schema.children[0], rng_.UniformBelow(3), elements);
    std::string offsets;
    AppendInteger(elements.size(), offset_width, offsets);
    for (const Datum* item : items) {
      for (const Datum& element : item->children) elements.push_back(&element);
      AppendInteger(elements.size(), offset_width, offsets);
    }
    if (is_sliced_) AppendGarbage(schema.children[0], rng_.UniformBelow(2), elements);
    if (has_offsets) AddBuffer(offsets, chunk);
    chunk.children.push_back(Encode(schema.children[0], elements));
  }

  // The views are out of order, have gaps, and overlap wholly or in one element.
  void EncodeListViews(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    DatumPointers elements;
    std::vector<int64_t> starts(items.size());
    std::map<std::string, int64_t> stored_starts;
    for (const size_t index : GenerateStorageOrder(items.size())) {
      const std::vector<Datum>& list = items[index]->children;
      const auto [entry, is_new] = stored_starts.try_emplace(Serialize(*items[index]));
      if (is_new || rng_.BernoulliOneIn(3)) {
        if (is_sliced_) AppendGarbage(schema.children[0], rng_.BernoulliOneIn(9), elements);
        if (!list.empty() && !elements.empty() &&
            Serialize(list[0]) == Serialize(*elements.back())) {
          elements.pop_back();
        }
        entry->second = std::ssize(elements);
        for (const Datum& element : list) elements.push_back(&element);
      }
      starts[index] = entry->second;
    }
    std::string offsets, sizes;
    for (size_t index = 0; index < items.size(); ++index) {
      AppendInteger(starts[index], schema.width, offsets);
      AppendInteger(items[index]->children.size(), schema.width, sizes);
    }
    AddBuffer(offsets, chunk);
    AddBuffer(sizes, chunk);
    chunk.children.push_back(Encode(schema.children[0], elements));
  }

  // A null is a null index or a null entry. Entries may repeat, and some are unused.
  void EncodeDictionary(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    const Schema& entry_schema = schema.children[0];
    DatumPointers entries, indices;
    AppendGarbage(entry_schema, rng_.Choose({0, 0, 1, 5}), entries);
    std::map<std::string, int64_t> stored_indices;
    for (const Datum* item : items) {
      if (item->is_null && rng_.BernoulliOneIn(2)) {
        indices.push_back(item);
        continue;
      }
      const auto [entry, is_new] = stored_indices.try_emplace(Serialize(*item));
      if (is_new || rng_.BernoulliOneIn(200)) {
        entry->second = std::ssize(entries);
        entries.push_back(item);
      }
      indices.push_back(StoreIndex(entry->second, schema.width));
    }
    AppendGarbage(entry_schema, rng_.Choose({0, 0, 1, 5}), entries);
    const Schema index_schema{.kind = Kind::kNumber, .width = schema.width};
    EncodeValidity(index_schema, indices, chunk);
    EncodeContents(index_schema, indices, chunk);
    chunk.dictionary = std::make_shared<ColumnChunk>(Encode(entry_schema, entries));
  }

  void EncodeRuns(const Schema& schema, const DatumPointers& items, ColumnChunk& chunk) {
    DatumPointers ends, values;
    for (size_t index = 0; index < items.size(); ++index) {
      if (index + 1 == items.size() || rng_.BernoulliOneIn(50) ||
          Serialize(*items[index]) != Serialize(*items[index + 1])) {
        ends.push_back(StoreIndex(index + 1, schema.children[0].width));
        values.push_back(items[index]);
      }
    }
    chunk.children = {Encode(schema.children[0], ends), Encode(schema.children[1], values)};
  }

  RandomGenerator& rng_;
  bool is_sliced_ = rng_.BernoulliOneIn(2);
  bool is_misaligned_ = rng_.BernoulliOneIn(4);
  bool has_overflowed_ = false;
  std::deque<Datum> storage_;
};

std::vector<ColumnChunk> EncodeColumn(RandomGenerator& rng, const LogicalColumn& column) {
  for (;;) {
    const Schema schema = GenerateSchema(rng, column);
    const std::vector<Datum> rows = ConvertCells(rng, column, schema);
    std::vector<int64_t> ends(rng.Choose({1, 1, 1, 2, 3, 6}), std::ssize(rows));
    for (size_t index = 1; index < ends.size(); ++index) {
      ends[index] = rng.Choose({0, ends[index - 1], rng.UniformBetween(0, std::ssize(rows)),
                                rng.UniformBetween(0, std::ssize(rows))});
    }
    std::ranges::sort(ends);
    ChunkEncoder encoder(rng);
    std::vector<ColumnChunk> chunks;
    int64_t row = 0;
    for (const int64_t end : ends) {
      DatumPointers items;
      for (; row < end; ++row) items.push_back(&rows[row]);
      chunks.push_back(encoder.Encode(schema, items));
    }
    if (!encoder.has_overflowed()) return chunks;
  }
}

}  // namespace

Table GenerateLayout(RandomGenerator& rng, const LogicalTable& table) {
  Table encoded{.row_count = table.row_count,
                .library = static_cast<TableLibrary>(rng.UniformBelow(4))};
  std::vector<std::string> names;
  for (const LogicalColumn& column : table.columns) {
    names.push_back(column.name);
    encoded.columns.push_back(EncodeColumn(rng, column));
  }
  encoded.names = Keys(std::move(names));
  return encoded;
}

}  // namespace sparseprep::test
