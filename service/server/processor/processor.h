#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "service/codec/request.h"
#include "service/codec/wire/rope.h"
#include "service/server/processor/plan_cache.h"
#include "service/server/processor/request_stats.h"
#include "service/shared_memory/registry.h"
#include "service/shared_memory/request_memory.h"
#include "sparseprep/engine.h"

namespace sparseprep {

struct ProcessorOptions {
  EngineOptions engine;
  RequestLimits limits;
  PlanCacheOptions plan_cache;
  // The limit on the total size of one request's shared tensors.
  uint64_t max_shared_bytes = uint64_t{1} << 30;
};

struct ProcessOptions {
  // The allocator for the codec and the engine. Default: the engine's allocator.
  Allocator* allocator = nullptr;
  // If set, the request fails with CANCELLED soon after this becomes true.
  const std::atomic<bool>* cancelled = nullptr;
};

// Computes a serialized ProcessResponse from a serialized ProcessRequest, independently of the
// transport. Thread-safe.
class Processor {
 public:
  explicit Processor(ProcessorOptions options = {});

  // Frees `request` as soon as it is not needed, and adds to `stats` even on failure. Never throws.
  absl::StatusOr<Rope> Process(Rope request, RequestStats& stats, ProcessOptions options = {});

  // The shared-memory segments that requests may refer to.
  SegmentRegistry& segments() { return segments_; }

 private:
  struct DecodedRequest {
    Program program;
    // One of these two is empty.
    std::vector<Batch> batches;
    std::vector<Table> tables;
    // Accounts for the heap memory of `tables` in the request's allocator. It is never accessed.
    std::shared_ptr<void> table_metadata_reservation;
    TensorFormat reply_format;
    bool offsets;
    bool key_health;
    std::unique_ptr<SharedOutput> shared_output;  // May be null.
  };

  absl::StatusOr<DecodedRequest> Decode(const Rope& request, Allocator& allocator,
                                        RequestStats& stats);
  absl::StatusOr<Result> Run(const DecodedRequest& request, const ProcessOptions& options,
                             RequestStats& stats) const;
  absl::StatusOr<Rope> Encode(const Result& result, const DecodedRequest& request,
                              Allocator& allocator, RequestStats& stats) const;

  const ProcessorOptions options_;
  const Engine engine_;
  PlanCache plan_cache_;
  SegmentRegistry segments_;
};

}  // namespace sparseprep
