# Prometheus alert rules for one wf cluster. docs/runbook.md says what to do about each.
groups:
  - name: wf
    rules:
      - alert: WfPartitionsUnowned
        expr: (sum(wf_partitions) or vector(0)) < 16
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some runs have no scheduler. None is up, or Redis is away or full.

      - alert: WfPoolWithoutWorker
        expr: sum by (pool) (wf_tasks_waiting) > 0 and max by (pool) (wf_slots) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait in the pool {{ $labels.pool }}, which has no worker.

      - alert: WfWorkStalled
        expr: >
          sum by (pool, kind) (wf_tasks_waiting) > 0
          and sum by (pool, kind) (wf_tasks_running) == 0
          and max by (pool, kind) (wf_slots) > 0
          unless on () sum(increase(wf_tasks_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait in the pool {{ $labels.pool }} and no worker takes them. RabbitMQ may be away or blocked.

      - alert: WfWorkersLost
        expr: sum(increase(wf_workers_lost_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Three or more workers have died without draining in 15 minutes.

      - alert: WfRunsFailing
        expr: >
          sum(increase(wf_runs_total{status="failed"}[30m])) > 5
          and sum(increase(wf_runs_total{status="failed"}[30m])) / sum(increase(wf_runs_total[30m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the runs of the last 30 minutes have failed.
