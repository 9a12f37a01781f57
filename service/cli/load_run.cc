#include "service/cli/load_run.h"

#include <algorithm>
#include <cmath>

#include "service/common/extracted_ids.h"

namespace sparseprep {

int64_t LoadStatistics::CountFailures() const {
  int64_t total = 0;
  for (const auto& [code, code_failures] : failures) total += code_failures.count;
  return total;
}

LoadRun::LoadRun(std::span<const Client> clients, const LoadRequests& load,
                 const LoadSchedule& schedule)
    : load_(load), schedule_(schedule), active_caller_count_(schedule.concurrency) {
  for (int caller_index = 0; caller_index < schedule.concurrency; ++caller_index) {
    caller_threads_.emplace_back([this, &client = clients[caller_index % clients.size()]] {
      SendRequests(client);
      const std::lock_guard lock(mutex_);
      if (--active_caller_count_ == 0) completed_.notify_all();
    });
  }
}

bool LoadRun::WaitForCompletion(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return completed_.wait_for(lock, timeout, [this] { return active_caller_count_ == 0; });
}

LoadRun::Progress LoadRun::GetProgress() const {
  const std::lock_guard lock(mutex_);
  return {.seconds = GetElapsedTime().count(),
          .success_count = std::ssize(statistics_.latencies),
          .failure_count = statistics_.CountFailures()};
}

LoadStatistics LoadRun::GetStatistics() const {
  const std::lock_guard lock(mutex_);
  LoadStatistics statistics = statistics_;
  if (active_caller_count_ > 0) {
    statistics.seconds = GetElapsedTime().count();
  } else if (schedule_.rate) {
    double scheduled_count = std::min<double>(
        schedule_.request_count, std::ceil(schedule_.duration.count() * *schedule_.rate));
    if (GetScheduledTime(static_cast<int64_t>(scheduled_count) - 1) >= schedule_.duration) {
      --scheduled_count;  // Floating-point error rounded the product up.
    }
    const int64_t sent_count = std::ssize(statistics.latencies) + statistics.CountFailures();
    statistics.unsent_count =
        std::max<int64_t>(0, static_cast<int64_t>(scheduled_count) - sent_count);
    // The duration includes the last request's interval, or a short run would overstate its rate.
    statistics.seconds = std::max(
        statistics.seconds, std::min(GetScheduledTime(sent_count), schedule_.duration).count());
  }
  return statistics;
}

LoadRun::Seconds LoadRun::GetScheduledTime(int64_t index) const {
  return Seconds(static_cast<double>(index) / schedule_.rate.value());
}

void LoadRun::SendRequests(const Client& client) {
  for (int64_t index = next_request_index_++; index < schedule_.request_count;
       index = next_request_index_++) {
    const Seconds now = GetElapsedTime();
    const Seconds scheduled_time = schedule_.rate ? GetScheduledTime(index) : now;
    if (std::max(now, scheduled_time) >= schedule_.duration) return;
    std::this_thread::sleep_for(scheduled_time - now);
    const LoadRequest& request = load_.requests[index % load_.requests.size()];
    const absl::StatusOr<Reply> reply =
        request.tables.empty() ? client.Process(load_.plan, request.batches, load_.options)
                               : client.ProcessTables(load_.plan, request.tables, load_.options);
    RecordReply(reply, request, GetElapsedTime() - scheduled_time);
  }
}

void LoadRun::RecordReply(const absl::StatusOr<Reply>& reply, const LoadRequest& request,
                          Seconds latency) {
  const std::lock_guard lock(mutex_);
  statistics_.seconds = GetElapsedTime().count();
  if (!reply.ok()) {
    LoadStatistics::Failures& failures = statistics_.failures[reply.status().code()];
    if (failures.count++ == 0) failures.first_message = std::string(reply.status().message());
    return;
  }
  statistics_.latencies.push_back(static_cast<float>(latency.count()));
  statistics_.retry_count += reply->retries;
  if (!request.tables.empty()) statistics_.id_count += EstimateExtractedIdCount(reply->result);
  for (const Batch& batch : request.batches) {
    statistics_.id_count += static_cast<int64_t>(Size(batch.values));
  }
  statistics_.request_bytes += reply->request_bytes + reply->shared_request_bytes;
  statistics_.reply_bytes += reply->reply_bytes + reply->shared_reply_bytes;
  std::vector<Reply::Timing>& totals = statistics_.server_totals;
  for (const Reply::Timing& timing : reply->timings) {
    const auto total = std::ranges::find(totals, timing.stage, &Reply::Timing::stage);
    if (total == totals.end()) {
      totals.push_back(timing);
    } else {
      total->seconds += timing.seconds;
    }
  }
}

}  // namespace sparseprep
