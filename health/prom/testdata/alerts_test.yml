# Each rule must fire for the pipeline "bad", and not for "fine".
rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_live{pipeline="bad"}', values: 0x60}
      - {series: 'weir_live{pipeline="fine"}', values: 1x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirNotLive
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "Pipeline bad has stopped on an error, or holds a record past the max age."}
  - interval: 1m
    input_series:
      - {series: 'weir_ready{pipeline="bad"}', values: 0x60}
      - {series: 'weir_ready{pipeline="fine"}', values: 0x60}
      - {series: 'weir_live{pipeline="bad"}', values: 1x60}
      - {series: 'weir_live{pipeline="fine"}', values: 0x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirNotReady
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "Pipeline bad is not ready; its status page says why."}
  - interval: 1m
    input_series:
      - {series: 'weir_partition_oldest_unsettled_age_seconds{pipeline="bad", topic="orders", partition="3"}', values: 0+60x60}
      - {series: 'weir_partition_oldest_unsettled_age_seconds{pipeline="fine", topic="orders", partition="3"}', values: 20x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirRecordStuck
        exp_alerts:
          - exp_labels: {pipeline: bad, topic: orders, partition: "3", severity: warning}
            exp_annotations: {summary: "Pipeline bad has had a record of orders/3 unsettled for over 5 minutes."}
  - interval: 1m
    input_series:
      - {series: 'weir_partition_lag_offsets{pipeline="bad", topic="orders", partition="3"}', values: 20000+500x60}
      - {series: 'weir_partition_lag_offsets{pipeline="fine", topic="orders", partition="3"}', values: 900000-500x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirLagGrowing
        exp_alerts:
          - exp_labels: {pipeline: bad, topic: orders, partition: "3", severity: warning}
            exp_annotations: {summary: "Pipeline bad is falling behind on orders/3."}
  - interval: 1m
    input_series:
      - {series: 'weir_commit_failures_total{pipeline="bad"}', values: 0+60x60}
      - {series: 'weir_commit_failures_total{pipeline="fine"}', values: 0+1x60}
      - {series: 'weir_commits_total{pipeline="bad"}', values: 7x60}
      - {series: 'weir_commits_total{pipeline="fine"}', values: 0+12x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirCommitsFailing
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "Pipeline bad cannot commit."}
  - interval: 1m
    input_series:
      - {series: 'weir_stage_failures_total{pipeline="bad", stage="charge"}', values: 0+30x60}
      - {series: 'weir_stage_failures_total{pipeline="fine", stage="charge"}', values: 0+5x60}
      - {series: 'weir_stage_calls_total{pipeline="bad", stage="charge"}', values: 0+100x60}
      - {series: 'weir_stage_calls_total{pipeline="fine", stage="charge"}', values: 0+100x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirStageFailing
        exp_alerts:
          - exp_labels: {pipeline: bad, stage: charge, severity: warning}
            exp_annotations: {summary: "Over a tenth of the calls of stage charge in pipeline bad fail."}
  - interval: 1m
    input_series:
      - {series: 'weir_dead_letters_total{pipeline="bad"}', values: 0x30 1x30}
      - {series: 'weir_dead_letters_total{pipeline="fine"}', values: 0x5 4x55}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirDeadLetters
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "Pipeline bad has written dead letters."}
  - interval: 1m
    input_series:
      - {series: 'weir_transactions_total{pipeline="bad", outcome="unknown"}', values: 0x30 1x30}
      - {series: 'weir_transactions_total{pipeline="fine", outcome="unknown"}', values: 0x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirTransactionOutcomeUnknown
        exp_alerts:
          - exp_labels: {pipeline: bad, outcome: unknown, severity: critical}
            exp_annotations: {summary: "The outcome of a transaction of pipeline bad is unknown."}
  - interval: 1m
    input_series:
      - {series: 'weir_rebalances_total{pipeline="bad"}', values: 0+1x60}
      - {series: 'weir_rebalances_total{pipeline="fine"}', values: 0+1x20 20x40}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirRebalancingOften
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "The group of pipeline bad keeps rebalancing."}
  - interval: 1m
    input_series:
      - {series: 'weir_lost_offsets_total{pipeline="bad"}', values: _x30 500x30}
      - {series: 'weir_lost_offsets_total{pipeline="fine"}', values: 0x60}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeirOffsetsLost
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "Records left the log before pipeline bad read them."}
