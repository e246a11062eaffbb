global:
  scrape_interval: 15s
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: lakefeed
    static_configs:
      - targets: [lakefeed:9090]
