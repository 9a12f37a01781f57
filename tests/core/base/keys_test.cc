#include "sparseprep/keys.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <string>

namespace sparseprep {
namespace {

TEST(KeysTest, EqualityComparesNamesInOrder) {
  const Keys keys = {"user", "ad"};
  EXPECT_TRUE(keys == Keys({"user", "ad"}));
  EXPECT_FALSE(keys == Keys({"ad", "user"}));
}

TEST(QuoteTest, EscapesCharactersThatAllowLogInjection) {
  EXPECT_EQ(Quote("ad"), R"("ad")");
  EXPECT_EQ(Quote(""), R"("")");
  EXPECT_EQ(Quote("a\"b\\c\nd"), R"("a\"b\\c\nd")");
}

TEST(QuoteTest, EscapesAllAsciiControlCharacters) {
  std::string ascii(128, 0);
  std::ranges::iota(ascii, 0);
  const std::string quoted = Quote(ascii);
  EXPECT_TRUE(std::ranges::all_of(quoted, [](char c) { return c >= ' ' && c <= '~'; })) << quoted;
}

TEST(QuoteTest, DoesNotSplitUtf8Characters) {
  const std::string euro = "\u20AC";
  EXPECT_EQ(Quote(euro), '"' + euro + '"');
  std::string text;
  for (int count = 0; count < 1000; ++count) text += euro;
  const std::string quoted = Quote(text);
  EXPECT_EQ(std::ranges::count(quoted, euro.front()), std::ranges::count(quoted, euro.back()));
}

TEST(QuoteTest, TruncatesLongText) {
  const std::string quoted = Quote("start" + std::string(1 << 20, '\n'));
  EXPECT_TRUE(quoted.starts_with("\"start"));
  EXPECT_LT(quoted.size(), 1024);
}

}  // namespace
}  // namespace sparseprep
