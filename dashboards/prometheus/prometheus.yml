global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files:
  - rules.yml
scrape_configs:
  - job_name: loopwatch
    static_configs:
      - targets: ["127.0.0.1:7117"]
