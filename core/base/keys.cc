#include "sparseprep/keys.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace sparseprep {

std::string Quote(std::string_view text) {
  constexpr size_t kMaxBytes = 128;
  size_t size = std::min(text.size(), kMaxBytes);
  // Do not truncate inside a UTF-8 sequence.
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(std::string(text.substr(0, size))),
                      size < text.size() ? "...\"" : "\"");
}

}  // namespace sparseprep
