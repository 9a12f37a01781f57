#include "service/cli/load_report.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/struct.pb.h"
#include "service/cli/json.h"

namespace sparseprep {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

// Named durations in seconds.
using Timings = std::vector<Reply::Timing>;

// Uses the nearest-rank method, so each percentile is a measured latency.
Timings ComputePercentiles(std::vector<float> latencies) {
  if (latencies.empty()) return {};
  std::ranges::sort(latencies);
  const auto get_percentile = [&](size_t percent) {
    return latencies[(latencies.size() * percent + 99) / 100 - 1];
  };
  return {{"p50", get_percentile(50)}, {"p99", get_percentile(99)}, {"max", get_percentile(100)}};
}

Timings ComputeServerMeans(const LoadStatistics& statistics) {
  Timings means = statistics.server_totals;
  for (Reply::Timing& mean : means) {
    mean.seconds /= static_cast<double>(statistics.latencies.size());
  }
  return means;
}

double ComputeRate(const LoadStatistics& statistics, int64_t count) {
  return count == 0 ? 0 : static_cast<double>(count) / statistics.seconds;
}

std::string FormatMilliseconds(const Timings& timings) {
  return absl::StrJoin(timings, ", ", [](std::string* text, const Reply::Timing& timing) {
    absl::StrAppendFormat(text, "%s %.3f ms", timing.stage, timing.seconds * 1e3);
  });
}

Value& GetOrAddField(Struct& object, const std::string& name) {
  return (*object.mutable_fields())[name];
}

Struct& AddObject(Struct& object, const std::string& name) {
  return *GetOrAddField(object, name).mutable_struct_value();
}

template <class Number>
void AddNumber(Struct& object, const std::string& name, Number number) {
  GetOrAddField(object, name).set_number_value(static_cast<double>(number));
}

void AddTimings(Struct& object, const std::string& name, const Timings& timings) {
  Struct& added = AddObject(object, name);
  for (const auto& [label, seconds] : timings) AddNumber(added, label, seconds);
}

}  // namespace

std::string FormatTextSummary(const LoadStatistics& statistics) {
  const int64_t success_count = std::ssize(statistics.latencies);
  std::string text = absl::StrFormat("requests    %d succeeded and %d failed in %.2f s\n",
                                     success_count, statistics.CountFailures(), statistics.seconds);
  if (statistics.retry_count > 0) {
    absl::StrAppendFormat(&text, "retries     %d, by the requests that succeeded\n",
                          statistics.retry_count);
  }
  if (statistics.unsent_count > 0) {
    absl::StrAppendFormat(&text, "behind      %d more were due but never sent\n",
                          statistics.unsent_count);
  }
  if (success_count > 0) {
    absl::StrAppendFormat(
        &text,
        "throughput  %.1f requests/s, %.2f M ids/s, %.1f MB/s sent, %.1f MB/s received\n"
        "latency     %s\n"
        "server mean %s\n",
        ComputeRate(statistics, success_count), ComputeRate(statistics, statistics.id_count) / 1e6,
        ComputeRate(statistics, statistics.request_bytes) / 1e6,
        ComputeRate(statistics, statistics.reply_bytes) / 1e6,
        FormatMilliseconds(ComputePercentiles(statistics.latencies)),
        FormatMilliseconds(ComputeServerMeans(statistics)));
  }
  for (const auto& [code, failures] : statistics.failures) {
    absl::StrAppendFormat(&text, "errors      %d %s; the first: %s\n", failures.count,
                          absl::StatusCodeToString(code), failures.first_message);
  }
  return text;
}

absl::StatusOr<std::string> FormatJsonSummary(const LoadStatistics& statistics) {
  Struct summary;
  AddNumber(summary, "seconds", statistics.seconds);
  AddNumber(summary, "succeeded", statistics.latencies.size());
  AddNumber(summary, "failed", statistics.CountFailures());
  AddNumber(summary, "retries", statistics.retry_count);
  AddNumber(summary, "unsent", statistics.unsent_count);
  Struct& rates = AddObject(summary, "per_second");
  AddNumber(rates, "requests", ComputeRate(statistics, std::ssize(statistics.latencies)));
  AddNumber(rates, "ids", ComputeRate(statistics, statistics.id_count));
  AddNumber(rates, "bytes_sent", ComputeRate(statistics, statistics.request_bytes));
  AddNumber(rates, "bytes_received", ComputeRate(statistics, statistics.reply_bytes));
  AddTimings(summary, "latency_seconds", ComputePercentiles(statistics.latencies));
  AddTimings(summary, "server_mean_seconds", ComputeServerMeans(statistics));
  Struct& errors = AddObject(summary, "errors");
  for (const auto& [code, failures] : statistics.failures) {
    Struct& error = AddObject(errors, absl::StatusCodeToString(code));
    AddNumber(error, "count", failures.count);
    GetOrAddField(error, "first").set_string_value(failures.first_message);
  }
  return ToJson(summary);
}

}  // namespace sparseprep
