#include "service/server/rpc/metrics.h"

#include <array>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/metric_family.h"
#include "prometheus/registry.h"
#include "service/server/rpc/listener.h"
#include "sparseprep/vector_target.h"

namespace sparseprep {
namespace {

using absl::StatusCode;
using prometheus::Counter;
using prometheus::Histogram;

// Any other code is counted as the last one, INTERNAL.
constexpr std::array kStatusCodes = {
    StatusCode::kOk,
    StatusCode::kCancelled,
    StatusCode::kInvalidArgument,
    StatusCode::kDeadlineExceeded,
    StatusCode::kResourceExhausted,
    StatusCode::kFailedPrecondition,
    StatusCode::kUnavailable,
    StatusCode::kInternal,
};

// Why a request fell back from the GPU to the CPU.
struct FallbackReason {
  StatusCode code;
  const char* label;
};

constexpr auto kFallbackReasons =
    std::to_array<FallbackReason>({{StatusCode::kResourceExhausted, "out_of_memory"},
                                   {StatusCode::kAborted, "collision"},
                                   {StatusCode::kInternal, "fault"}});

bool IsDeviceTransferStage(size_t stage) {
  return stage == kFirstEngineStage + std::to_underlying(Phase::kToDevice) ||
         stage == kFirstEngineStage + std::to_underlying(Phase::kFromDevice);
}

Histogram::BucketBoundaries MakeDurationBuckets() {
  return {1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
          0.025, 0.05,   0.1,  0.25, 0.5,    1,    2.5,  5,      10};
}

Histogram::BucketBoundaries MakeRatioBuckets() {
  return {1, 1.05, 1.1, 1.25, 1.5, 2, 3, 4, 6, 8, 16, 32, 64, 256};
}

// These gauges are measured at each scrape, so they add no cost to requests.
class ResourceUsageGauges final : public prometheus::Collectable {
 public:
  explicit ResourceUsageGauges(std::function<ResourceUsage()> measure_usage)
      : measure_usage_(std::move(measure_usage)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    const auto add = [&](const char* name, int64_t value, const char* help) {
      families.push_back({.name = absl::StrCat("sparseprep_", name),
                          .help = help,
                          .type = prometheus::MetricType::Gauge});
      families.back().metric.emplace_back().gauge.value = static_cast<double>(value);
    };
    const ResourceUsage usage = measure_usage_();
    add("memory_budget_bytes", usage.memory_budget, "The memory limit for the whole process.");
    add("memory_resident_bytes", usage.memory_resident, "The process's private memory in RAM.");
    add("memory_capacity_bytes", usage.memory_capacity,
        "The part of the budget that is for calls.");
    add("memory_used_bytes", usage.memory_used,
        "Memory that calls use, from admission until the reply is read.");
    add("memory_idle_bytes", usage.memory_idle, "Buffers that are kept for reuse.");
    add("workers", usage.workers, "Requests of any size that may run at once.");
    add("workers_busy", usage.busy_workers, "Workers that are running a request.");
    add("queue_depth", usage.queue_depth, "Requests waiting for a worker.");
    return families;
  }

 private:
  const std::function<ResourceUsage()> measure_usage_;
};

// The device has the count, which is read at each scrape.
class PinFailureCounter final : public prometheus::Collectable {
 public:
  explicit PinFailureCounter(std::shared_ptr<const Device> gpu) : gpu_(std::move(gpu)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::MetricFamily family{
        .name = "sparseprep_device_pin_failures_total",
        .help = "Host memory blocks that could not be pinned, whose GPU transfers are slower.",
        .type = prometheus::MetricType::Counter};
    family.metric.emplace_back().counter.value = static_cast<double>(gpu_->pin_failures().count);
    return {family};
  }

 private:
  const std::shared_ptr<const Device> gpu_;
};

}  // namespace

struct Metrics::Series {
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::shared_ptr<ResourceUsageGauges> resource_usage;
  std::shared_ptr<PinFailureCounter> pin_failures;  // Null without a GPU.
  std::optional<prometheus::Exposer> exposer;

  std::shared_ptr<const Device> gpu;
  std::array<Counter*, kFallbackReasons.size()> gpu_fallbacks;
  prometheus::Gauge* gpu_usable;

  std::array<Histogram*, kStageCount> cpu_stages;
  std::array<Histogram*, kStageCount> gpu_stages;
  Histogram* request_duration;
  std::array<Counter*, kStatusCodes.size()> requests;
  Counter* ids_in;
  Counter* ids_out;
  Counter* bytes_in;
  Counter* bytes_out;
  Counter* shared_bytes_in;
  Counter* shared_bytes_out;
  Counter* plan_hits;
  Counter* plan_misses;
  std::array<Counter*, kRejectReasonLabels.size()> rejections;

  // Clients choose key names, so none of these has a label for the key.
  Counter* id_rejections;
  Counter* ids_dropped;
  Counter* ids_zeroed;
  Counter* ids_truncated;
  Histogram* dedup_ratio;
  Histogram* unique_ratio;
  Histogram* shard_imbalance;
};

Metrics::Metrics(std::shared_ptr<const Device> gpu, std::function<ResourceUsage()> measure_usage)
    : series_(std::make_unique<Series>()) {
  Series& series = *series_;
  const auto add_family = [&](auto builder, const char* name, const char* help) -> auto& {
    return builder.Name(absl::StrCat("sparseprep_", name)).Help(help).Register(*series.registry);
  };

  auto& stages = add_family(prometheus::BuildHistogram(), "stage_duration_seconds",
                            "Time that a request spent in each stage.");
  for (size_t stage = 0; stage < kStageCount; ++stage) {
    const auto add = [&](const char* device) {
      return &stages.Add({{"stage", std::string(kStageNames[stage])}, {"device", device}},
                         MakeDurationBuckets());
    };
    if (!IsDeviceTransferStage(stage)) series.cpu_stages[stage] = add("cpu");
    if (gpu) series.gpu_stages[stage] = add("cuda");
  }
  if (gpu) {
    auto& fallbacks = add_family(prometheus::BuildCounter(), "device_fallbacks_total",
                                 "Requests that failed on the GPU and were run again on the CPU.");
    for (size_t i = 0; i < kFallbackReasons.size(); ++i) {
      series.gpu_fallbacks[i] = &fallbacks.Add({{"reason", kFallbackReasons[i].label}});
    }
    series.gpu_usable =
        &add_family(prometheus::BuildGauge(), "device_usable", "1 until the GPU faults, then 0.")
             .Add({});
    series.gpu_usable->Set(1);
    series.pin_failures = std::make_shared<PinFailureCounter>(gpu);
    series.gpu = std::move(gpu);
  }
  series.request_duration = &add_family(prometheus::BuildHistogram(), "request_duration_seconds",
                                        "Time from a request's last byte to its reply being ready.")
                                 .Add({}, MakeDurationBuckets());

  auto& requests =
      add_family(prometheus::BuildCounter(), "requests_total", "Process calls by status.");
  for (size_t i = 0; i < kStatusCodes.size(); ++i) {
    series.requests[i] = &requests.Add({{"status", absl::StatusCodeToString(kStatusCodes[i])}});
  }
  auto& ids = add_family(prometheus::BuildCounter(), "ids_total",
                         "Ids received or extracted, and returned.");
  series.ids_in = &ids.Add({{"direction", "in"}});
  series.ids_out = &ids.Add({{"direction", "out"}});
  auto& bytes =
      add_family(prometheus::BuildCounter(), "bytes_total", "Bytes of requests and replies.");
  series.bytes_in = &bytes.Add({{"direction", "in"}, {"path", "grpc"}});
  series.bytes_out = &bytes.Add({{"direction", "out"}, {"path", "grpc"}});
  series.shared_bytes_in = &bytes.Add({{"direction", "in"}, {"path", "shared"}});
  series.shared_bytes_out = &bytes.Add({{"direction", "out"}, {"path", "shared"}});
  auto& lookups = add_family(prometheus::BuildCounter(), "plan_cache_lookups_total",
                             "Lookups of a plan and its keys in the cache of compiled plans.");
  series.plan_hits = &lookups.Add({{"result", "hit"}});
  series.plan_misses = &lookups.Add({{"result", "miss"}});

  series.id_rejections = &add_family(prometheus::BuildCounter(), "id_rejections_total",
                                     "Requests that failed for an id outside its table.")
                              .Add({});
  auto& changed = add_family(prometheus::BuildCounter(), "ids_changed_total",
                             "Ids that stages dropped, zeroed or truncated.");
  series.ids_dropped = &changed.Add({{"action", "dropped"}});
  series.ids_zeroed = &changed.Add({{"action", "zeroed"}});
  series.ids_truncated = &changed.Add({{"action", "truncated"}});
  series.dedup_ratio = &add_family(prometheus::BuildHistogram(), "dedup_ratio",
                                   "A request's id count before dedup, divided by the count after.")
                            .Add({}, MakeRatioBuckets());
  series.unique_ratio =
      &add_family(prometheus::BuildHistogram(), "unique_ratio",
                  "A request's id count before unique, divided by the count after.")
           .Add({}, MakeRatioBuckets());
  series.shard_imbalance =
      &add_family(prometheus::BuildHistogram(), "shard_imbalance_ratio",
                  "The id count of a request's largest shard, divided by the mean.")
           .Add({}, MakeRatioBuckets());

  auto& rejections = add_family(prometheus::BuildCounter(), "refusals_total",
                                "Calls that were rejected or cancelled, by reason.");
  for (size_t i = 0; i < kRejectReasonLabels.size(); ++i) {
    series.rejections[i] = &rejections.Add({{"reason", kRejectReasonLabels[i]}});
  }
  series.resource_usage = std::make_shared<ResourceUsageGauges>(std::move(measure_usage));
  add_family(prometheus::BuildGauge(), "build_info", "Always 1. The labels describe the build.")
      .Add({{"version", SPARSEPREP_VERSION}, {"vector_target", ActiveVectorTarget()}})
      .Set(1);
}

Metrics::~Metrics() = default;

absl::StatusOr<Address> Metrics::Expose(const Address& address) {
  if (address.is_unix()) return absl::InvalidArgumentError("needs a TCP address");
  SP_RETURN_IF_ERROR(Listener::Open(address).status());
  try {
    prometheus::Exposer& exposer = series_->exposer.emplace(address.ToString());
    exposer.RegisterCollectable(series_->registry);
    exposer.RegisterCollectable(series_->resource_usage);
    if (series_->pin_failures) exposer.RegisterCollectable(series_->pin_failures);
    return address.WithPort(exposer.GetListeningPorts().at(0));
  } catch (const std::exception& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address.ToString(), ": ", error.what()));
  }
}

void Metrics::RecordRequest(StatusCode code, Seconds duration, const RequestStats& stats) {
  Series& series = *series_;
  const auto status = std::find(kStatusCodes.begin(), kStatusCodes.end() - 1, code);
  series.requests[status - kStatusCodes.begin()]->Increment();
  series.request_duration->Observe(duration.count());
  const auto& stages = stats.device.used ? series.gpu_stages : series.cpu_stages;
  for (size_t stage = 0; stage < kStageCount; ++stage) {
    if (stats.stages[stage]) stages[stage]->Observe(stats.stages[stage]->count());
  }
  if (series.gpu) {
    for (size_t i = 0; i < kFallbackReasons.size(); ++i) {
      if (stats.device.fallback.code() == kFallbackReasons[i].code)
        series.gpu_fallbacks[i]->Increment();
    }
    if (!series.gpu->fault().ok()) series.gpu_usable->Set(0);
  }
  series.ids_in->Increment(stats.ids_in);
  series.ids_out->Increment(stats.ids_out);
  series.bytes_in->Increment(stats.bytes_in);
  series.bytes_out->Increment(stats.bytes_out);
  series.shared_bytes_in->Increment(stats.shared_bytes_in);
  series.shared_bytes_out->Increment(stats.shared_bytes_out);
  if (stats.plan_was_cached) {
    (*stats.plan_was_cached ? series.plan_hits : series.plan_misses)->Increment();
  }
  if (stats.id_was_rejected) series.id_rejections->Increment();
  const Health& health = stats.health;
  series.ids_dropped->Increment(health.ids_dropped);
  series.ids_zeroed->Increment(health.ids_zeroed);
  series.ids_truncated->Increment(health.ids_truncated);
  if (health.dedup_ratio) series.dedup_ratio->Observe(*health.dedup_ratio);
  if (health.unique_ratio) series.unique_ratio->Observe(*health.unique_ratio);
  if (health.shard_imbalance) series.shard_imbalance->Observe(*health.shard_imbalance);
}

void Metrics::RecordRejection(RejectReason reason) {
  series_->rejections[std::to_underlying(reason)]->Increment();
}

}  // namespace sparseprep
