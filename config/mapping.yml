# An example for `tallyd --mapping FILE`, in statsd_exporter's format. docs/statsd-exporter.md lists every key.
# A rule's name and labels are the series' identity on /metrics and in history. SIGHUP reads the file again.

defaults:
  # Unlike summaries, histograms can be added up across daemons in Prometheus.
  observer_type: histogram
  histogram_options:
    buckets: [0.005, 0.025, 0.1, 0.5, 2.5, 10]

mappings:
  # api.checkout.200:1|c becomes api_requests_total{route="checkout",status="200"}.
  - match: api.*.*
    match_metric_type: counter
    name: api_requests_total
    help: Requests answered.
    labels:
      route: $1
      status: $2

  # Milliseconds become seconds.
  - match: api.*.latency
    match_metric_type: observer
    name: api_latency_seconds
    labels:
      route: $1

  # Braces end a reference: $1_bytes would be empty.
  - match: disk.*.kib
    name: disk_${1}_bytes
    scale: 1024
    # It leaves /metrics five minutes after its last sample.
    ttl: 5m

  # Regexes are tried after every glob. They match anywhere in a name unless they are anchored.
  - match: '^job\.(.+)\.duration$'
    match_type: regex
    name: job_duration_seconds
    labels:
      task: $1
    observer_type: summary
    summary_options:
      quantiles:
        - quantile: 0.5
        - quantile: 0.99
      max_age: 1h

  - match: '^debug\.'
    match_type: regex
    name: dropped
    action: drop
