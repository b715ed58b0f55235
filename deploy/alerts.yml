groups:
  - name: stream-sgd
    rules:
      - alert: LearnerDown
        expr: up{job="stream-sgd"} == 0
        for: 2m
        annotations:
          summary: The learner does not answer.

      - alert: FeedStalled
        expr: stream_sgd_last_row_age_seconds > 300
        annotations:
          summary: No row has come for five minutes.

      - alert: ManyBadRows
        expr: >
          sum without (outcome) (rate(stream_sgd_rows_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(stream_sgd_rows_total[10m])) > 0.01
        for: 5m
        annotations:
          summary: Over 1% of rows are being rejected. rejects.csv has the reasons.

      - alert: Drift
        expr: increase(stream_sgd_drifts_total[15m]) > 0
        annotations:
          summary: The model's loss has risen well above its usual.

      - alert: FileLost
        expr: increase(stream_sgd_gaps_total[15m]) > 0
        annotations:
          summary: A followed file was gone before it was known to be read to its end.
