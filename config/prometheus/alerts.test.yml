# For `promtool test rules`. Each alert must fire for the instance `bad`, and for no other.

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # A missed scrape is not an outage.
  - interval: 1m
    input_series:
      - {series: 'up{job="tallyd",instance="bad"}', values: 1 0x10}
      - {series: 'up{job="tallyd",instance="good"}', values: 1 1 1 1 0 0 1}
    alert_rule_test:
      - alertname: TallydDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: critical}
            exp_annotations:
              summary: "bad cannot be scraped. If it is down, lines sent to it are lost."

  # Old drops do not count.
  - interval: 1m
    input_series:
      - {series: 'tallyd_udp_drops_total{job="tallyd",instance="bad"}', values: 0x8 3 3}
      - {series: 'tallyd_udp_drops_total{job="tallyd",instance="good"}', values: 0 7x10}
    alert_rule_test:
      - alertname: TallydDroppingDatagrams
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: critical}
            exp_annotations:
              summary: "The kernel drops datagrams for bad. Raise net.core.rmem_max or ingest.threads."

  # The reasons add up.
  - interval: 1m
    input_series:
      - {series: 'tallyd_lines_total{job="tallyd",instance="bad"}', values: 0+1000x20}
      - {series: 'tallyd_lines_rejected_total{job="tallyd",instance="bad",reason="no_type"}', values: 0+6x20}
      - {series: 'tallyd_lines_rejected_total{job="tallyd",instance="bad",reason="bad_value"}', values: 0+6x20}
      - {series: 'tallyd_lines_total{job="tallyd",instance="good"}', values: 0+1000x20}
      - {series: 'tallyd_lines_rejected_total{job="tallyd",instance="good",reason="no_type"}', values: 0+6x20}
    alert_rule_test:
      - alertname: TallydRejectingLines
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: warning}
            exp_annotations:
              summary: "bad rejects over 1% of its lines. `tallyd status` shows examples."

  # A good reload ends it.
  - interval: 1m
    input_series:
      - {series: 'tallyd_reload_refused{job="tallyd",instance="bad"}', values: 0x15 2x5}
      - {series: 'tallyd_reload_refused{job="tallyd",instance="good"}', values: 1x15 0x5}
    alert_rule_test:
      - alertname: TallydReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: warning}
            exp_annotations:
              summary: "bad refused a reload, and would not start again. Run `tallyd check`."

  # A failover is not an outage.
  - interval: 1m
    input_series:
      - {series: 'tallyd_store_up{job="tallyd",instance="bad"}', values: 1 0x10}
      - {series: 'tallyd_store_up{job="tallyd",instance="good"}', values: 1x7 0x2}
    alert_rule_test:
      - alertname: TallydStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: warning}
            exp_annotations:
              summary: "bad cannot write to its store. Batches wait in the spool."

  # A spool that drains is no cause.
  - interval: 1m
    input_series:
      - {series: 'tallyd_spool_bytes{job="tallyd",instance="bad"}', values: 0+1000000x20}
      - {series: 'tallyd_spool_batches{job="tallyd",instance="bad"}', values: 0+60x20}
      - {series: 'tallyd_spool_bytes{job="tallyd",instance="good"}', values: 90000000-1000000x20}
      - {series: 'tallyd_spool_batches{job="tallyd",instance="good"}', values: 5000-60x20}
    alert_rule_test:
      - alertname: TallydSpoolGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: warning}
            exp_annotations:
              summary: "The spool of bad keeps growing: the store is away or too slow."

  # Either side of 80%.
  - interval: 1m
    input_series:
      - {series: 'tallyd_spool_bytes{job="tallyd",instance="bad"}', values: 81x1}
      - {series: 'tallyd_limit_cap{job="tallyd",instance="bad",limit="spool"}', values: 100x1}
      - {series: 'tallyd_spool_bytes{job="tallyd",instance="good"}', values: 79x1}
      - {series: 'tallyd_limit_cap{job="tallyd",instance="good",limit="spool"}', values: 100x1}
    alert_rule_test:
      - alertname: TallydSpoolNearlyFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: critical}
            exp_annotations:
              summary: "The spool of bad is over 80% full. Restore the store, or raise limits.spool."

  # Two kinds of loss are one alert.
  - interval: 1m
    input_series:
      - {series: 'tallyd_spool_lost_batches_total{job="tallyd",instance="bad",reason="full"}', values: 0 0 1}
      - {series: 'tallyd_store_lost_entries_total{job="tallyd",instance="bad"}', values: 0 0 9}
      - {series: 'tallyd_store_spoiled_total{job="tallyd",instance="good"}', values: 4 4 4}
    alert_rule_test:
      - alertname: TallydHistoryLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: critical}
            exp_annotations:
              summary: "Samples of bad are missing from history. Its log says why."

  # One leader is enough for a fleet.
  - interval: 1m
    input_series:
      - {series: 'tallyd_reconciler_last_success_seconds{job="tallyd",instance="bad"}', values: 0 60x10}
      - {series: 'tallyd_reconciler_last_success_seconds{job="other",instance="follower"}', values: 0x10}
      - {series: 'tallyd_reconciler_last_success_seconds{job="other",instance="leader"}', values: 0+60x10}
    alert_rule_test:
      - alertname: TallydReconcilerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tallyd, severity: warning}
            exp_annotations:
              summary: "No daemon of tallyd reconciles sessions. Expired ones stay, and their history has a gap."

  # A long line is not a full daemon.
  - interval: 1m
    input_series:
      - {series: 'tallyd_limit_use{job="tallyd",instance="bad",limit="memory"}', values: 81x10}
      - {series: 'tallyd_limit_cap{job="tallyd",instance="bad",limit="memory"}', values: 100x10}
      - {series: 'tallyd_limit_use{job="tallyd",instance="good",limit="line"}', values: 99x10}
      - {series: 'tallyd_limit_cap{job="tallyd",instance="good",limit="line"}', values: 100x10}
    alert_rule_test:
      - alertname: TallydLimitNearCap
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, limit: memory, severity: warning}
            exp_annotations:
              summary: "bad uses over 80% of limits.memory."

  # A refused query loses nothing.
  - interval: 1m
    input_series:
      - {series: 'tallyd_limit_refusals_total{job="tallyd",instance="bad",limit="live_series"}', values: 0 0 5}
      - {series: 'tallyd_limit_refusals_total{job="tallyd",instance="good",limit="points"}', values: 0 0 5}
    alert_rule_test:
      - alertname: TallydLimitReached
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, limit: live_series, severity: critical}
            exp_annotations:
              summary: "bad refuses or folds input because of limits.live_series."

  # Only a page that says so.
  - interval: 1m
    input_series:
      - {series: 'tallyd_rollup_truncated{job="tallyd",instance="bad"}', values: 1x10}
      - {series: 'tallyd_rollup_truncated{job="tallyd",instance="good"}', values: 0x10}
    alert_rule_test:
      - alertname: TallydRollupsTruncated
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tallyd, instance: bad, severity: warning}
            exp_annotations:
              summary: "The rollups leave series out. Narrow name= or rollups.names, or raise limits.rollup_series."
