#include "service/server/processor/plan_cache.h"

#include <iterator>
#include <utility>

#include "absl/hash/hash.h"
#include "service/codec/plan_decoder.h"

namespace sparseprep {
namespace {

size_t ComputeEntryBytes(const ProgramSource& source, const Program& program) {
  constexpr size_t kEntryOverheadBytes = 512;
  return kEntryOverheadBytes + source.plan_fields.size() + source.key_fields.size() +
         program.bytes();
}

}  // namespace

PlanCache::Key::Key(const ProgramSource& program_source)
    : source(&program_source),
      hash(absl::HashOf(program_source.plan_fields, program_source.key_fields)) {}

absl::StatusOr<Program> PlanCache::FindOrCompile(const ProgramSource& source,
                                                 const RequestLimits& limits, bool* was_cached) {
  std::optional<Program> cached = Find(source);
  if (was_cached != nullptr) *was_cached = cached.has_value();
  if (cached) return *std::move(cached);
  absl::StatusOr<Program> program = CompileProgram(source, limits);
  if (program.ok()) Insert(source, *program);
  return program;
}

std::optional<Program> PlanCache::Find(const ProgramSource& source) {
  const Key key(source);
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->program;
}

void PlanCache::Insert(const ProgramSource& source, const Program& program) {
  const size_t bytes = ComputeEntryBytes(source, program);
  if (bytes > options_.max_bytes) return;
  // Entries are built and freed outside the lock, in this separate list.
  std::list<Entry> detached_entries;
  detached_entries.push_back({.source = source, .program = program, .bytes = bytes});
  const Key key(detached_entries.front().source);

  const std::lock_guard lock(mutex_);
  if (!index_.try_emplace(key, detached_entries.begin()).second) return;
  entries_.splice(entries_.begin(), detached_entries);
  bytes_ += bytes;
  while (entries_.size() > options_.max_entries || bytes_ > options_.max_bytes) {
    index_.erase(Key(entries_.back().source));
    bytes_ -= entries_.back().bytes;
    detached_entries.splice(detached_entries.end(), entries_, std::prev(entries_.end()));
  }
}

}  // namespace sparseprep
