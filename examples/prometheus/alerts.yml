groups:
  - name: rankscope
    rules:
      - alert: RankscopeJobStalled
        expr: rankscope_stalled == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The job is stalled. See http://{{ $labels.instance }}/why for who holds it up.

      - alert: RankscopeJobFailed
        expr: rankscope_failed == 1
        labels:
          severity: critical
        annotations:
          summary: The job has failed. See http://{{ $labels.instance }}/why for who went first.

      - alert: RankscopeDroppingRows
        expr: increase(rankscope_dropped_rows_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Rows are being dropped. See http://{{ $labels.instance }}/status for the reason.
