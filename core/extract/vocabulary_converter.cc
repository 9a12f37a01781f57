#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/columns/strings.h"
#include "core/extract/converter.h"
#include "core/extract/token_index.h"

namespace sparseprep {
namespace {

class StringVocabulary final : public Converter {
 public:
  explicit StringVocabulary(std::vector<std::string> tokens)
      : Converter("a Vocabulary of strings", Input::kStrings), index_(std::move(tokens)) {}

  const TokenIndex& index() const { return index_; }
  std::optional<int64_t> GetUnknownId() const override { return index_.size(); }
  ConversionTraits GetTraits(ArrowType /*type*/) const override { return {.fits_int32 = true}; }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& text_budget,
                  int64_t* words) const override {
    StringTile tile;
    const int64_t count = LocateStrings(values, elements, text_budget, tile);
    UnpackStrings(count, tile);
    index_.FindIndices(tile, count, words);
    return count;
  }

 private:
  TokenIndex index_;
};

class IntegerVocabulary final : public Converter {
 public:
  IntegerVocabulary() : Converter("a Vocabulary of integers", Input::kNumbers) {}

  // Returns the first token that repeats an earlier one, or null.
  const int64_t* BuildIndex(const std::vector<int64_t>& tokens) {
    indices_.reserve(tokens.size());
    for (const int64_t& token : tokens) {
      if (!indices_.emplace(token, static_cast<int32_t>(indices_.size())).second) return &token;
    }
    return nullptr;
  }

  std::optional<int64_t> GetUnknownId() const override { return std::ssize(indices_); }

  ConversionTraits GetTraits(ArrowType type) const override {
    return {.can_fail = ids_->GetTraits(type).can_fail, .fits_int32 = true};
  }

  int64_t Convert(const ArrayView& values, Selection elements, ByteBudget& text_budget,
                  int64_t* words) const override {
    const int64_t count = ids_->Convert(values, elements, text_budget, words);
    for (int64_t i = 0; i < count; ++i) {
      const auto entry = indices_.find(words[i]);
      words[i] = entry != indices_.end() ? entry->second : std::ssize(indices_);
    }
    return count;
  }

  std::string DescribeValidValues(ArrowType type) const override {
    return ids_->DescribeValidValues(type);
  }

 private:
  const ConverterPointer ids_ = *CreateConverter(feature::Ids{});
  absl::flat_hash_map<int64_t, int32_t> indices_;
};

absl::StatusOr<ConverterPointer> CreateVocabulary(const std::vector<std::string>& tokens) {
  if (std::ranges::any_of(tokens, &std::string::empty)) {
    return MakeInvalidArgumentError("tokens has an empty string, which gives no id");
  }
  auto converter = std::make_shared<StringVocabulary>(tokens);
  if (const std::string* duplicate = converter->index().duplicate()) {
    return MakeInvalidArgumentError("tokens has ", Quote(*duplicate), " twice");
  }
  return converter;
}

absl::StatusOr<ConverterPointer> CreateVocabulary(const std::vector<int64_t>& tokens) {
  // The wire cannot tell the types of empty lists apart.
  if (tokens.empty()) return CreateVocabulary(std::vector<std::string>());
  auto converter = std::make_shared<IntegerVocabulary>();
  if (const int64_t* duplicate = converter->BuildIndex(tokens)) {
    return MakeInvalidArgumentError("tokens has ", *duplicate, " twice");
  }
  return converter;
}

}  // namespace

absl::StatusOr<ConverterPointer> CreateConverter(const feature::Vocabulary& vocabulary) {
  return std::visit([](const auto& tokens) { return CreateVocabulary(tokens); }, vocabulary.tokens);
}

}  // namespace sparseprep
