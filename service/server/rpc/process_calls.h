#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "grpcpp/completion_queue.h"
#include "grpcpp/generic/async_generic_service.h"
#include "service/common/log.h"
#include "service/server/admission/overload_policy.h"
#include "service/server/processor/processor.h"
#include "service/server/rpc/connection_monitor.h"
#include "service/server/rpc/device_failure_log.h"
#include "service/server/rpc/metrics.h"

namespace sparseprep {

// Serves the Process method from a completion queue. The callback API would be shorter, but in gRPC
// 1.51 its threads sleep when idle, which adds up to 100 ms to a call. This class uses the generic
// API, since a unary handler sees a call only once its whole request is in memory.
class ProcessCalls {
 public:
  // Every member must outlive the ProcessCalls.
  struct Backend {
    grpc::AsyncGenericService& service;
    grpc::ServerCompletionQueue& completion_queue;
    OverloadPolicy& overload_policy;
    Processor& processor;
    Metrics& metrics;
    DeviceFailureLog& device_failure_log;
    ConnectionMonitor& connections;
  };

  // Starts accepting calls from a running server. The polling threads also run the work queue's
  // jobs, so `thread_count` must exceed its worker count.
  ProcessCalls(Backend backend, int thread_count);

  // The server must have been shut down.
  ~ProcessCalls();

  // Waits until no call is active. Returns false if `timeout` expires first.
  bool WaitUntilIdle(std::chrono::duration<double> timeout);

 private:
  class Call;

  void UpdateCallCounts(int pending_delta, int active_delta);

  const Backend backend_;
  LogThrottle failure_log_throttle_;
  std::vector<std::jthread> polling_threads_;

  std::jthread limit_enforcement_thread_;

  std::mutex mutex_;
  std::condition_variable idle_condition_;
  int pending_call_count_ = 0;  // Requested from gRPC, but not started yet.
  int active_call_count_ = 0;
};

}  // namespace sparseprep
