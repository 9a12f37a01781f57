# One group for each row of the dashboard. The scrape job may have any name.
groups:
  - name: sparseprep-health
    rules:
      - alert: SparseprepAbsent
        expr: absent(sparseprep_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sparseprep server is reporting.
          action: Read the last line of a server's log, which states why it stopped. If it is running, check that Prometheus can reach its metrics port.

      - alert: SparseprepReplicaDown
        expr: up == 0 and on (job, instance) last_over_time(sparseprep_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not respond."
          action: Read its log. If it was killed for memory, lower --memory-budget or raise the container's limit.

      - alert: SparseprepInternalErrors
        expr: increase(sparseprep_requests_total{status="INTERNAL"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} failed a call with an internal error."
          action: Restart that replica, and report the message that the trainer received.

      - alert: SparseprepCallersGiveUp
        expr: |
          sum by (job) (rate(sparseprep_requests_total{status=~"DEADLINE_EXCEEDED|CANCELLED"}[5m]))
            / sum by (job) (rate(sparseprep_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls time out or are cancelled."
          action: Add replicas if the queue stage is long. Otherwise check the network and the clients' timeout.

      - alert: SparseprepGpuFault
        expr: sparseprep_device_usable == 0
        labels: {severity: critical}
        annotations:
          summary: The GPU of {{ $labels.instance }} has faulted, and every request now runs on its CPU.
          action: Restart that replica. If the fault returns, drain the node.

  - name: sparseprep-time
    rules:
      - alert: SparseprepSlowStage
        expr: |
          histogram_quantile(0.99, sum by (job, stage, device, le) (
            rate(sparseprep_stage_duration_seconds_bucket{stage!="queue"}[5m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The p99 of {{ $labels.stage }} on {{ $labels.device }} is {{ $value | humanizeDuration }}.
          action: If the ids per request have increased, send smaller batches or truncate sooner. If not, look for CPU throttling on the node.

      - alert: SparseprepGpuFallsBack
        expr: |
          sum by (job, instance) (rate(sparseprep_device_fallbacks_total{reason="out_of_memory"}[5m]))
            / sum by (job, instance) (rate(sparseprep_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.instance }} do not fit on its GPU, and run twice."
          action: Lower --threads, send smaller requests, or move other work off that GPU.

      - alert: SparseprepGpuPinFailures
        # An unpinned block is reused, so transfers stay slow after the counter stops increasing.
        expr: increase(sparseprep_device_pin_failures_total[1h]) > 0 and sparseprep_device_usable == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed to pin host memory, so its GPU transfers are slower."
          action: Read the CUDA error in its log. Free memory on the node or lower --memory-budget, then restart that replica. In a virtual machine or sandbox, check that it supports cudaHostRegister.

  - name: sparseprep-saturation
    rules:
      - alert: SparseprepRefusingCalls
        expr: |
          sum by (job, reason) (rate(sparseprep_refusals_total{reason=~"memory|queue|stalled"}[5m]))
            / on (job) group_left sum by (job) (rate(sparseprep_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are rejected ({{ $labels.reason }}), so trainers wait and retry."
          action: For queue, add replicas. For memory, add replicas or memory. For stalled, find the slow peer in the log.

      - alert: SparseprepWorkersBusy
        expr: |
          sum by (job) (rate(sparseprep_stage_duration_seconds_sum{stage!="queue"}[5m]))
            / sum by (job) (sparseprep_workers) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers are busy {{ $value | humanizePercentage }} of the time.
          action: Add replicas, or raise the autoscaler's maxReplicas.

      - alert: SparseprepMemoryNearBudget
        expr: sparseprep_memory_resident_bytes / sparseprep_memory_budget_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stays at {{ $value | humanizePercentage }} of its memory budget."
          action: Raise the container's memory limit, or add replicas.

      - alert: SparseprepRequestsPastLimit
        expr: sum by (job) (increase(sparseprep_refusals_total{reason="limit"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests exceed a limit, and are not retried.
          action: The trainer's error names the limit. Raise it, or send smaller requests.

  - name: sparseprep-data
    rules:
      - alert: SparseprepIdsRejected
        expr: sum by (job) (increase(sparseprep_id_rejections_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests fail for ids outside their tables.
          action: The trainer's error names the key and the id. Fix the table's size, or hash that key.

      - alert: SparseprepMalformedRequests
        expr: |
          sum by (job) (increase(sparseprep_requests_total{status="INVALID_ARGUMENT"}[10m]))
            - sum by (job) (increase(sparseprep_id_rejections_total[10m])) > 0.5
        for: 1m # A scrape may fall between the two counts of one request.
        labels: {severity: warning}
        annotations:
          summary: Requests fail because of an invalid plan or batch.
          action: The server's log names the peer, and that trainer's error describes the problem.

      # The drop stage removes padding on purpose, so dropped ids do not count in a job that runs it.
      - alert: SparseprepIdsLost
        expr: |
          sum by (job) (
            rate(sparseprep_ids_changed_total{action="zeroed"}[5m])
            or (
              rate(sparseprep_ids_changed_total{action="dropped"}[5m])
              unless on (job) rate(sparseprep_stage_duration_seconds_count{stage="drop"}[5m]) > 0
            )
          )
            / sum by (job) (rate(sparseprep_ids_total{direction="in"}[5m])) > 0.001
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of ids are dropped or zeroed, and training continues without them."
          action: Run a batch with bounds("reject") to find the key, then compare its table's size with the data.

      - alert: SparseprepDedupSavesLittle
        expr: |
          sum by (job) (rate(sparseprep_dedup_ratio_sum[5m]))
            / sum by (job) (rate(sparseprep_dedup_ratio_count[5m])) < 1.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The dedup ratio is {{ $value | printf "%.2f" }}.
          action: Keep each user's samples together when you shuffle, or remove dedup from the plan.

      - alert: SparseprepShardsUneven
        expr: |
          sum by (job) (rate(sparseprep_shard_imbalance_ratio_sum[5m]))
            / sum by (job) (rate(sparseprep_shard_imbalance_ratio_count[5m])) > 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The largest shard gets {{ $value | printf "%.1f" }} times the mean, and every rank waits for it.
          action: Hash the ids first, partition by modulo, or change the boundaries or the placement.
