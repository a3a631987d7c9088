# Alert rules for Weir's metrics. Fit the thresholds to your traffic.
groups:
  - name: weir
    rules:
      - alert: WeirNotLive
        expr: weir_live == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has stopped on an error, or holds a record past the max age."
      - alert: WeirNotReady
        expr: weir_ready == 0 and weir_live == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is not ready; its status page says why."
      - alert: WeirRecordStuck
        expr: weir_partition_oldest_unsettled_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has had a record of {{ $labels.topic }}/{{ $labels.partition }} unsettled for over 5 minutes."
      - alert: WeirLagGrowing
        expr: weir_partition_lag_offsets > 10000 and deriv(weir_partition_lag_offsets[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is falling behind on {{ $labels.topic }}/{{ $labels.partition }}."
      - alert: WeirCommitsFailing
        expr: increase(weir_commit_failures_total[5m]) > 0 and increase(weir_commits_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} cannot commit."
      - alert: WeirStageFailing
        expr: rate(weir_stage_failures_total[5m]) > 0.1 * rate(weir_stage_calls_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the calls of stage {{ $labels.stage }} in pipeline {{ $labels.pipeline }} fail."
      - alert: WeirDeadLetters
        expr: increase(weir_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has written dead letters."
      - alert: WeirTransactionOutcomeUnknown
        expr: weir_transactions_total{outcome="unknown"} > 0
        labels: {severity: critical}
        annotations:
          summary: "The outcome of a transaction of pipeline {{ $labels.pipeline }} is unknown."
      - alert: WeirRebalancingOften
        expr: increase(weir_rebalances_total[15m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The group of pipeline {{ $labels.pipeline }} keeps rebalancing."
      # A loss is mostly found at the start, so the series begins above 0 and increase() would miss it.
      - alert: WeirOffsetsLost
        expr: weir_lost_offsets_total > 0 unless weir_lost_offsets_total == weir_lost_offsets_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: "Records left the log before pipeline {{ $labels.pipeline }} read them."
