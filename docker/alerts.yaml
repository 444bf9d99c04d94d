# For one city, with the jobs named as in prometheus.yaml. docs/operations.md says what to do.
groups:
  - name: dseta-serving
    rules:
      - alert: DsetaNoWorkerReady
        expr: (sum(dseta_ready) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No worker is serving a model.}
      - alert: DsetaRequestsFailing
        expr: >
          (sum(rate(dseta_http_requests_total{path="/v1/eta", status=~"5.."}[5m])) or vector(0))
          / sum(rate(dseta_http_requests_total{path="/v1/eta"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of queries fail or are shed."}
      - alert: DsetaSlowAnswers
        expr: >
          histogram_quantile(0.99, sum by (le) (rate(dseta_http_request_seconds_bucket{path="/v1/eta"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The slowest 1% of requests take over {{ $value | humanizeDuration }}."}
      - alert: DsetaModelStale
        expr: dseta_model_age_seconds > 100800
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has a model that has learned from no trip for over 28 hours."}
      - alert: DsetaTrafficStale
        expr: dseta_traffic_age_seconds > 1800
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The newest traffic on {{ $labels.instance }} is {{ $value | humanizeDuration }} old."}
      - alert: DsetaUpdatesSkipped
        expr: increase(dseta_skipped_updates_total[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} passed over a damaged or unusable update; its log says why."}

  - name: dseta-learning
    rules:
      - alert: DsetaLearnerDown
        expr: (sum(dseta_healthy) or vector(0)) < 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The learner is down or makes no progress; its /healthz says why.}
      - alert: DsetaLearnerLagging
        expr: sum(min_over_time(dseta_lag_messages[15m])) > 10000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The learner stays at least {{ $value | humanize }} messages behind."}
      - alert: DsetaTrainingTooLong
        expr: dseta_training_seconds > 14400
        labels: {severity: warning}
        annotations: {summary: "A round of training has run for {{ $value | humanizeDuration }}."}
      - alert: DsetaUpdatesRefused
        expr: sum(increase(dseta_training_rounds_total{result="refused"}[6h])) > 2.5
        labels: {severity: warning}
        annotations: {summary: The guard has refused several updates in six hours; the status page says why.}
      - alert: DsetaManyRejects
        expr: >
          sum(rate(dseta_rejects_total[15m]))
          / sum(rate(dseta_trips_total[15m]) + rate(dseta_readings_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Many records are being rejected; the status page says why.}
      - alert: DsetaWorseThanLinkSum
        expr: >
          dseta_live_error{measure="mae_s"} / ignoring (measure) dseta_live_error{measure="link_sum_mae_s"} > 1.05
        for: 2h
        labels: {severity: warning}
        annotations: {summary: The model's error is above the link-time sum's; consider a rollback.}
      - alert: DsetaLearnerAlert
        # A kind's counter first appears at 1, which `increase` alone would miss.
        expr: >
          ((dseta_alerts_total{kind!="update-refused"} unless dseta_alerts_total offset 30m)
          or increase(dseta_alerts_total{kind!="update-refused"}[30m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The learner raised {{ $labels.kind }}; the alerts topic has the message."}
