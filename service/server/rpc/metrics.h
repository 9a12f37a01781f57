#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "service/common/address.h"
#include "service/server/admission/reject_reason.h"
#include "service/server/processor/request_stats.h"

namespace sparseprep {

// A snapshot of the server's memory and worker usage. Memory is in bytes.
struct ResourceUsage {
  int64_t memory_budget = 0;
  int64_t memory_capacity = 0;
  int64_t memory_used = 0;
  int64_t memory_idle = 0;
  int64_t memory_resident = 0;
  int64_t workers = 0;
  int64_t busy_workers = 0;
  int64_t queue_depth = 0;
};

// The server's Prometheus metrics, listed in docs/operating.md. Every series is created at
// start-up, so recording needs no lookup. Recording is thread-safe.
class Metrics {
 public:
  // `gpu` may be null. `measure_usage` is called at each scrape.
  Metrics(std::shared_ptr<const Device> gpu, std::function<ResourceUsage()> measure_usage);
  ~Metrics();

  // Serves /metrics over HTTP until this is destroyed. Returns the bound address.
  absl::StatusOr<Address> Expose(const Address& address);

  void RecordRequest(absl::StatusCode code, Seconds duration, const RequestStats& stats);
  void RecordRejection(RejectReason reason);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace sparseprep
