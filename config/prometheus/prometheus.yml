# Scrapes tallyd and loads its alerts. docs/prometheus.md describes both pages.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each daemon's running totals and its own health. List every daemon.
  - job_name: tallyd
    static_configs:
      - targets: ["127.0.0.1:9102"]
    # Where tallyd has tokens, give each job the read-only one.
    # authorization:
    #   credentials_file: /etc/prometheus/tallyd-read-token

  # The whole fleet's minutes, hours and days. Every daemon gives the same page, so list one, or a
  # load balancer.
  - job_name: tallyd-rollups
    metrics_path: /metrics/rollups
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:9102"]
    # params:
    #   name: ["api.*", "shop.orders"]
    #   by: ["env"]
