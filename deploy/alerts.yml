groups:
  - name: toolgate
    rules:
      - alert: ToolgateCallsUnavailable
        expr: sum(rate(toolgate_calls_total{code="unavailable"}[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Gateways are refusing calls that they can't record. Check Redis, the control plane and the log's lag.
      - alert: ToolgateLogLagging
        expr: max(toolgate_log_lag_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Call records are piling up in Redis. Calls are refused once the backlog is full.
      - alert: ToolgateNoControlPlane
        expr: absent(toolgate_log_lag_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No control plane is draining the call log.
      - alert: ToolgateRecordsSetAside
        expr: sum(increase(toolgate_records_set_aside_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Postgres refused some call records. They are in the table set_aside_records.
      - alert: ToolgateRedisRecovered
        expr: sum(increase(toolgate_recoveries_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Redis restarted, failed over or lost its data. Records that weren't stored yet may be missing.
      - alert: ToolgateJobFailing
        expr: sum by (task) (rate(toolgate_job_failures_total[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The job {{ $labels.task }} keeps failing. The control plane's log says why.
      - alert: ToolgateServersFailing
        expr: sum(rate(toolgate_calls_total{outcome=~"error|not_sent"}[5m])) > 0.1 * sum(rate(toolgate_calls_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of calls fail at their servers.
