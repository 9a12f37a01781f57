# For `promtool test rules`. Each case names every alert that fires, so it also shows that no other
# does. Most cases also have a replica or a job that stays just below the threshold.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: an idle server fires no alert
    interval: 1m
    input_series:
      - &serving
        series: 'sparseprep_build_info{job="pool", instance="z"}'
        values: 1x60
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="OK"}'
        values: 5x60
      - series: 'sparseprep_dedup_ratio_sum{job="pool", instance="a"}'
        values: 5x60
      - series: 'sparseprep_dedup_ratio_count{job="pool", instance="a"}'
        values: 5x60
      - series: 'sparseprep_ids_total{job="pool", instance="a", direction="in"}'
        values: 5x60
      - series: 'sparseprep_ids_changed_total{job="pool", instance="a", action="dropped"}'
        values: 5x60
    promql_expr_test:
      - expr: &firing count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: the last server stops
    interval: 1m
    input_series:
      - series: 'sparseprep_build_info{job="pool", instance="a"}'
        values: 1x9 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="SparseprepAbsent"}', value: 1}

  - name: a replica and an unrelated job both stop responding
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_build_info{job="pool", instance="a"}'
        values: 1x9 stale
      - series: 'up{job="pool", instance="a"}'
        values: 1x9 0x50
      - series: 'up{job="other", instance="a"}'
        values: 0x60
    promql_expr_test:
      - expr: *firing
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SparseprepReplicaDown", job="pool", instance="a"}', value: 1}

  - name: one internal error, until it is ten minutes old
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="INTERNAL"}'
        values: 0x9 1x50
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="SparseprepInternalErrors", job="pool", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: calls time out or are cancelled
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="OK"}'
        values: 0+980x60
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="DEADLINE_EXCEEDED"}'
        values: 0+20x60
      - series: 'sparseprep_requests_total{job="fine", instance="a", status="OK"}'
        values: 0+995x60
      - series: 'sparseprep_requests_total{job="fine", instance="a", status="CANCELLED"}'
        values: 0+5x60
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SparseprepCallersGiveUp", job="pool"}', value: 1}

  - name: one GPU faults, and another runs out of memory
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_device_usable{job="pool", instance="a"}'
        values: 1x9 0x50
      - series: 'sparseprep_device_usable{job="pool", instance="b"}'
        values: 1x60
      - series: 'sparseprep_requests_total{job="pool", instance="b", status="OK"}'
        values: 0+100x60
      - series: 'sparseprep_device_fallbacks_total{job="pool", instance="b", reason="out_of_memory"}'
        values: 0+5x60
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SparseprepGpuFault", job="pool", instance="a"}', value: 1}
          - {labels: '{alertname="SparseprepGpuFallsBack", job="pool", instance="b"}', value: 1}

  - name: pinning fails on a usable GPU and on a faulted one, and succeeds on a third
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_device_usable{job="pool", instance="a"}'
        values: 1x80
      - series: 'sparseprep_device_pin_failures_total{job="pool", instance="a"}'
        values: 0x9 4x70
      - series: 'sparseprep_device_usable{job="pool", instance="b"}'
        values: 1x9 0x20
      - series: 'sparseprep_device_pin_failures_total{job="pool", instance="b"}'
        values: 0x9 4x20
      - series: 'sparseprep_device_usable{job="pool", instance="c"}'
        values: 1x80
      - series: 'sparseprep_device_pin_failures_total{job="pool", instance="c"}'
        values: 0x80
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SparseprepGpuPinFailures", job="pool", instance="a"}', value: 1}
          - {labels: '{alertname="SparseprepGpuFault", job="pool", instance="b"}', value: 1}

  - name: one stage is slow in 2% of calls, and another in 0.5%
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="partition", device="cpu", le="0.25"}'
        values: 0+980x60
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="partition", device="cpu", le="0.5"}'
        values: 0+1000x60
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="partition", device="cpu", le="+Inf"}'
        values: 0+1000x60
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="decode", device="cpu", le="0.25"}'
        values: 0+995x60
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="decode", device="cpu", le="0.5"}'
        values: 0+1000x60
      - series: 'sparseprep_stage_duration_seconds_bucket{job="pool", instance="a", stage="decode", device="cpu", le="+Inf"}'
        values: 0+1000x60
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SparseprepSlowStage", job="pool"}', value: 1}

  - name: calls are rejected for memory, and others for a rollout
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="OK"}'
        values: 0+900x60
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="UNAVAILABLE"}'
        values: 0+100x60
      - series: 'sparseprep_refusals_total{job="pool", instance="a", reason="memory"}'
        values: 0+50x60
      - series: 'sparseprep_refusals_total{job="pool", instance="a", reason="stopping"}'
        values: 0+50x60
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SparseprepRefusingCalls", job="pool"}', value: 1}

  - name: workers are busy, and queue time does not count
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_workers{job="pool", instance="a"}'
        values: 4x60
      - series: 'sparseprep_stage_duration_seconds_sum{job="pool", instance="a", stage="partition"}'
        values: 0+216x60
      - series: 'sparseprep_workers{job="fine", instance="a"}'
        values: 4x60
      - series: 'sparseprep_stage_duration_seconds_sum{job="fine", instance="a", stage="partition"}'
        values: 0+180x60
      - series: 'sparseprep_stage_duration_seconds_sum{job="fine", instance="a", stage="queue"}'
        values: 0+600x60
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SparseprepWorkersBusy", job="pool"}', value: 1}

  - name: memory stays near the budget, or is near it only briefly
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_memory_budget_bytes{job="pool", instance="a"}'
        values: 100x60
      - series: 'sparseprep_memory_resident_bytes{job="pool", instance="a"}'
        values: 95x60
      - series: 'sparseprep_memory_budget_bytes{job="pool", instance="b"}'
        values: 100x60
      - series: 'sparseprep_memory_resident_bytes{job="pool", instance="b"}'
        values: 80x9 95x50
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SparseprepMemoryNearBudget", job="pool", instance="a"}', value: 1}

  - name: a request exceeds a limit
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_refusals_total{job="pool", instance="a", reason="limit"}'
        values: 0x9 1x50
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="SparseprepRequestsPastLimit", job="pool"}', value: 1}

  - name: rejected ids are distinguished from other invalid requests
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_requests_total{job="pool", instance="a", status="INVALID_ARGUMENT"}'
        values: 0+3x60
      - series: 'sparseprep_id_rejections_total{job="pool", instance="a"}'
        values: 0+3x60
      - series: 'sparseprep_requests_total{job="other", instance="a", status="INVALID_ARGUMENT"}'
        values: 0+3x60
      - series: 'sparseprep_id_rejections_total{job="other", instance="a"}'
        values: 0x60
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SparseprepIdsRejected", job="pool"}', value: 1}
          - {labels: '{alertname="SparseprepMalformedRequests", job="other"}', value: 1}

  - name: dropped ids fire an alert, and truncated ids and padding do not
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_ids_total{job="pool", instance="a", direction="in"}'
        values: 0+10000x60
      - series: 'sparseprep_ids_changed_total{job="pool", instance="a", action="dropped"}'
        values: 0+20x60
      - series: 'sparseprep_ids_total{job="fine", instance="a", direction="in"}'
        values: 0+10000x60
      - series: 'sparseprep_ids_changed_total{job="fine", instance="a", action="zeroed"}'
        values: 0+5x60
      - series: 'sparseprep_ids_changed_total{job="fine", instance="a", action="truncated"}'
        values: 0+5000x60
      - series: 'sparseprep_ids_changed_total{job="fine", instance="a", action="dropped"}'
        values: 0+5000x60
      - series: 'sparseprep_stage_duration_seconds_count{job="fine", instance="a", stage="drop"}'
        values: 0+10x60
      - series: 'sparseprep_stage_duration_seconds_count{job="pool", instance="a", stage="drop"}'
        values: 0x60
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SparseprepIdsLost", job="pool"}', value: 1}

  - name: dedup finds almost no duplicates
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_dedup_ratio_count{job="pool", instance="a"}'
        values: 0+100x60
      - series: 'sparseprep_dedup_ratio_sum{job="pool", instance="a"}'
        values: 0+105x60
      - series: 'sparseprep_dedup_ratio_count{job="fine", instance="a"}'
        values: 0+100x60
      - series: 'sparseprep_dedup_ratio_sum{job="fine", instance="a"}'
        values: 0+120x60
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SparseprepDedupSavesLittle", job="pool"}', value: 1}

  - name: one shard receives most of the ids
    interval: 1m
    input_series:
      - *serving
      - series: 'sparseprep_shard_imbalance_ratio_count{job="pool", instance="a"}'
        values: 0+100x60
      - series: 'sparseprep_shard_imbalance_ratio_sum{job="pool", instance="a"}'
        values: 0+250x60
      - series: 'sparseprep_shard_imbalance_ratio_count{job="fine", instance="a"}'
        values: 0+100x60
      - series: 'sparseprep_shard_imbalance_ratio_sum{job="fine", instance="a"}'
        values: 0+190x60
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SparseprepShardsUneven", job="pool"}', value: 1}
