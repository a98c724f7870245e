# promtool test rules ops/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a busy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'wf_partitions{instance="a"}', values: 8x40}
      - {series: 'wf_partitions{instance="b"}', values: 8x40}
      - {series: 'wf_tasks_waiting{pool="default",kind="shell"}', values: 90000x40}
      - {series: 'wf_tasks_running{pool="default",kind="shell"}', values: 0x40}
      - {series: 'wf_slots{pool="default",kind="shell"}', values: 16x40}
      - {series: 'wf_tasks_total{status="completed"}', values: 0+1000x40}
      - {series: wf_workers_lost_total, values: 0x30 1x10}
      - {series: 'wf_runs_total{status="failed"}', values: 0+1x40}
      - {series: 'wf_runs_total{status="completed"}', values: 0+9x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'wf_partitions{instance="a"}', values: 8x40}
      - {series: 'wf_tasks_waiting{pool="gpu",kind="shell"}', values: 3x40}
      - {series: 'wf_slots{pool="gpu",kind="shell"}', values: 0x40}
      - {series: 'wf_tasks_waiting{pool="default",kind="shell"}', values: 3x40}
      - {series: 'wf_tasks_running{pool="default",kind="shell"}', values: 0x40}
      - {series: 'wf_slots{pool="default",kind="shell"}', values: 16x40}
      - {series: wf_workers_lost_total, values: 0x30 3x10}
      - {series: 'wf_runs_total{status="failed"}', values: 0+1x40}
      - {series: 'wf_runs_total{status="completed"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname, pool) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="WfPartitionsUnowned"}', value: 1}
          - {labels: '{alertname="WfPoolWithoutWorker",pool="gpu"}', value: 1}
          - {labels: '{alertname="WfWorkStalled",pool="default"}', value: 1}
          - {labels: '{alertname="WfWorkersLost"}', value: 1}
          - {labels: '{alertname="WfRunsFailing"}', value: 1}
