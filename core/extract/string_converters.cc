// The converters that take strings: Text and Hex. Checkpoints depend on their results, which must
// never change.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "core/base/status.h"
#include "core/columns/numbers.h"
#include "core/columns/strings.h"
#include "core/extract/converter.h"
#include "core/simd/tile.h"
#include "core/simd/values.h"

namespace sparseprep {
namespace {

// Bounds the cost of searching for a separator, which is the product of both lengths.
constexpr size_t kMaxSeparatorBytes = 64;

class TextConverter final : public Converter {
 public:
  TextConverter() : Converter("Text", Input::kStrings) {}

  ConversionTraits GetTraits(ArrowType /*type*/) const override { return {.is_unsigned = true}; }

  [[gnu::flatten]] int64_t Convert(const ArrayView& values, Selection elements,
                                   ByteBudget& text_budget,
                                   int64_t* __restrict words) const override {
    StringTile tile;
    const int64_t count = LocateStrings(values, elements, text_budget, tile);
    if (tile.min_size > 8 && tile.max_size <= 16 && HashMediumStrings(tile, count, words))
      return count;
    UnpackStrings(count, tile);
    for (int64_t i = 0; i < count; ++i) {
      words[i] = static_cast<int64_t>(XXH3_64bits(tile.starts[i], tile.sizes[i]));
    }
    return count;
  }
};

// A number's last 8 characters and those before them, each padded on the left with zero digits.
struct HexWords {
  static constexpr uint64_t kZeroDigits = 0x3030303030303030;

  uint64_t low = kZeroDigits;
  uint64_t high = kZeroDigits;
};

// `digits` has 1 to 16 characters.
HexWords LoadHexWords(std::string_view digits) {
  const auto load_eight = [&](size_t start) {
    return std::byteswap(LoadElement<uint64_t>(digits.data() + start, 0));
  };
  HexWords words;
  if (digits.size() < 8) {
    for (const char digit : digits) words.low = words.low << 8 | static_cast<uint8_t>(digit);
    return words;
  }
  words.low = load_eight(digits.size() - 8);
  if (digits.size() > 8) {
    const size_t padding_bits = 8 * (16 - digits.size());
    words.high = load_eight(0) >> padding_bits | (words.high & ~(UINT64_MAX >> padding_bits));
  }
  return words;
}

class HexConverter final : public Converter {
 public:
  HexConverter() : Converter("Hex", Input::kStrings) {}

  ConversionTraits GetTraits(ArrowType /*type*/) const override {
    return {.can_fail = true, .is_unsigned = true};
  }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& text_budget,
                  int64_t* words) const override {
    StringTile tile;
    int64_t count = LocateStrings(values, elements, text_budget, tile);
    // Logs usually have exactly 8 digits. A prefix fails here, and takes the general path.
    if (tile.min_size == 8 && tile.max_size == 8 && ParseEightDigitStrings(tile, count, words)) {
      return count;
    }
    UnpackStrings(count, tile);
    uint64_t low[kTileSize];
    uint64_t high[kTileSize];
    for (int64_t i = 0; i < count; ++i) {
      std::string_view text = tile[i];
      if (text.size() > 2 && (text[1] | 0x20) == 'x' && text[0] == '0') text.remove_prefix(2);
      if (text.size() > 16) {
        count = i;
        break;
      }
      const HexWords digits = LoadHexWords(text);
      low[i] = digits.low;
      high[i] = digits.high;
    }
    return ParseHexWords(low, high, count, words);
  }

  std::string DescribeValidValues(ArrowType /*type*/) const override {
    return "1 to 16 hexadecimal digits; Text takes any string";
  }
};

}  // namespace

bool Converter::Accepts(ArrowType type) const {
  return input_ == Input::kStrings ? IsString(type) : IsNumber(type);
}

absl::StatusOr<ConverterPointer> CreateConverter(const feature::Text& text) {
  if (text.separator.size() > kMaxSeparatorBytes) {
    return MakeInvalidArgumentError("separator has ", text.separator.size(),
                                    " bytes; the limit is ", kMaxSeparatorBytes);
  }
  return std::make_shared<const TextConverter>();
}

absl::StatusOr<ConverterPointer> CreateConverter(const feature::Hex& /*hex*/) {
  return std::make_shared<const HexConverter>();
}

}  // namespace sparseprep
