#include "service/codec/wire/rope.h"

#include <memory>
#include <utility>

namespace sparseprep {

size_t Size(const Rope& rope) {
  size_t size = 0;
  for (const Array<char>& chunk : rope) size += chunk.size();
  return size;
}

Rope ToRope(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {Array<char>(*owner, owner)};
}

std::string Flatten(const Rope& rope) {
  std::string bytes;
  RopeView(rope).AppendTo(bytes);
  return bytes;
}

void RopeView::CopyTo(void* destination) const {
  char* next = static_cast<char*>(destination);
  ForEachChunk([&](std::string_view chunk) { next += chunk.copy(next, chunk.size()); });
}

void RopeView::AppendTo(std::string& text) const {
  ForEachChunk([&](std::string_view chunk) { text.append(chunk); });
}

bool RopeView::StartsWith(std::string_view prefix) const {
  if (prefix.size() > size_) return false;
  for (RopeView remaining = First(prefix.size()); !remaining.empty();) {
    const std::string_view chunk = remaining.front();
    if (!prefix.starts_with(chunk)) return false;
    prefix.remove_prefix(chunk.size());
    remaining.Skip(chunk.size());
  }
  return true;
}

}  // namespace sparseprep
