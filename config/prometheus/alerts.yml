# Alerts on tallyd's own metrics. `promtool test rules alerts.test.yml` checks them.
# Critical means that samples are lost or history is wrong; warning, that they soon may be.

groups:
  - name: tallyd-ingest
    rules:
      - alert: TallydDown
        expr: up{job="tallyd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. If it is down, lines sent to it are lost."

      - alert: TallydDroppingDatagrams
        expr: increase(tallyd_udp_drops_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The kernel drops datagrams for {{ $labels.instance }}. Raise net.core.rmem_max or ingest.threads."

      - alert: TallydRejectingLines
        expr: sum without (reason) (rate(tallyd_lines_rejected_total[5m])) / rate(tallyd_lines_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects over 1% of its lines. `tallyd status` shows examples."

      - alert: TallydReloadFailed
        expr: tallyd_reload_refused > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a reload, and would not start again. Run `tallyd check`."

  - name: tallyd-store
    rules:
      - alert: TallydStoreDown
        expr: tallyd_store_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store. Batches wait in the spool."

      - alert: TallydSpoolGrowing
        expr: deriv(tallyd_spool_bytes[10m]) > 0 and tallyd_spool_bytes > 2 ^ 20 and min_over_time(tallyd_spool_batches[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.instance }} keeps growing: the store is away or too slow."

      - alert: TallydSpoolNearlyFull
        expr: tallyd_spool_bytes / ignoring (limit) tallyd_limit_cap{limit="spool"} > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.instance }} is over 80% full. Restore the store, or raise limits.spool."

      - alert: TallydHistoryLost
        expr: >-
          sum without (reason) (increase(tallyd_spool_lost_batches_total[15m])) > 0
          or increase(tallyd_store_lost_entries_total[15m]) > 0
          or increase(tallyd_store_spoiled_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Samples of {{ $labels.instance }} are missing from history. Its log says why."

      - alert: TallydReconcilerStalled
        # Only the daemon that holds the lease reconciles, so the newest time of a fleet counts.
        expr: time() - max by (job) (tallyd_reconciler_last_success_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No daemon of {{ $labels.job }} reconciles sessions. Expired ones stay, and their history has a gap."

  - name: tallyd-limits
    rules:
      - alert: TallydLimitNearCap
        # The other limits report a peak, which never falls.
        expr: >-
          tallyd_limit_use{limit=~"live_series|stored_series|memory|connections|pools|sessions_per_pool"}
          / tallyd_limit_cap > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of limits.{{ $labels.limit }}."

      - alert: TallydLimitReached
        # A refused request gets an error, and needs no alert.
        expr: increase(tallyd_limit_refusals_total{limit!~"points|buckets|body|rollup_series"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses or folds input because of limits.{{ $labels.limit }}."

      - alert: TallydRollupsTruncated
        expr: tallyd_rollup_truncated == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rollups leave series out. Narrow name= or rollups.names, or raise limits.rollup_series."
