# Dagster's settings. 'lifecycle up' copies them once into the store's dagster/ folder, where you can change them.
telemetry:
  enabled: false
nux:
  enabled: false

# Nothing here uses these two, and they take time even so.
freshness:
  enabled: false
auto_materialize:
  enabled: false

run_queue:
  dequeue_interval_seconds: 1
  max_concurrent_runs: 8
  # Cycles never take every slot, so collecting and operators' jobs do not wait for them.
  tag_concurrency_limits:
    - {key: lifecycle/task, value: cycle, limit: 2}
    - {key: lifecycle/task, value: collect, limit: 2}
    - {key: lifecycle/task, value: load, limit: 1}
    - {key: lifecycle/task, value: publish, limit: 2}

# A slow source must not hold up the other sensors.
sensors:
  use_threads: true
  num_workers: 4

# All that is worth reading goes to the run's own log. Capturing output would start more processes for each run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

retention:
  sensor:
    purge_after_days: {skipped: 1, success: 14, failure: 14}
  schedule:
    purge_after_days: 30
