# Scrapes each collector that was started with `--http 8080`.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: rankscope
    static_configs:
      - targets: ["127.0.0.1:8080"]
    # For a collector beyond loopback, give the value of its RANKSCOPE_HTTP_TOKEN:
    # authorization:
    #   credentials_file: /etc/prometheus/rankscope-token
