rule_files:
  - ../../../examples/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: rankscope_stalled{instance="head:8080"}
        values: 0 0 1 1 1 0
      - series: rankscope_failed{instance="head:8080"}
        values: 0 0 0 1 1 1
      - series: rankscope_dropped_rows_total{instance="head:8080"}
        values: 0 0 0 7+0x10
    alert_rule_test:
      - {alertname: RankscopeJobStalled, eval_time: 2m, exp_alerts: []}
      - alertname: RankscopeJobStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: "head:8080", severity: critical}
            exp_annotations:
              summary: The job is stalled. See http://head:8080/why for who holds it up.
      - {alertname: RankscopeJobStalled, eval_time: 5m, exp_alerts: []}
      - {alertname: RankscopeJobFailed, eval_time: 2m, exp_alerts: []}
      - alertname: RankscopeJobFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: "head:8080", severity: critical}
            exp_annotations:
              summary: The job has failed. See http://head:8080/why for who went first.
      - {alertname: RankscopeDroppingRows, eval_time: 2m, exp_alerts: []}
      - alertname: RankscopeDroppingRows
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: "head:8080", severity: warning}
            exp_annotations:
              summary: Rows are being dropped. See http://head:8080/status for the reason.
      - {alertname: RankscopeDroppingRows, eval_time: 12m, exp_alerts: []}
