#pragma once

#include <cstddef>
#include <list>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "service/codec/limits.h"
#include "service/codec/program_source.h"
#include "sparseprep/program.h"

namespace sparseprep {

struct PlanCacheOptions {
  size_t max_entries = 4096;
  size_t max_bytes = size_t{256} << 20;
};

// An LRU cache of compiled programs. The key is the serialized source, so a repeated plan is not
// parsed again. Thread-safe.
class PlanCache {
 public:
  explicit PlanCache(PlanCacheOptions options = {}) : options_(options) {}

  // Compiles and inserts `source` unless it is cached. If set, `was_cached` receives which it was.
  absl::StatusOr<Program> FindOrCompile(const ProgramSource& source,
                                        const RequestLimits& limits = {},
                                        bool* was_cached = nullptr);

  std::optional<Program> Find(const ProgramSource& source);

  // Does nothing if `source` is already cached, or if the entry alone exceeds `max_bytes`.
  void Insert(const ProgramSource& source, const Program& program);

 private:
  // The constructor computes the hash, outside the lock. `source` belongs to the caller or to an
  // entry.
  struct Key {
    explicit Key(const ProgramSource& program_source);

    friend bool operator==(const Key& a, const Key& b) { return *a.source == *b.source; }
    template <class Hasher>
    friend Hasher AbslHashValue(Hasher hasher, const Key& key) {
      return Hasher::combine(std::move(hasher), key.hash);
    }

    const ProgramSource* source;
    size_t hash;
  };

  struct Entry {
    ProgramSource source;
    Program program;
    size_t bytes;
  };

  const PlanCacheOptions options_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  absl::flat_hash_map<Key, std::list<Entry>::iterator> index_;
  size_t bytes_ = 0;
};

}  // namespace sparseprep
