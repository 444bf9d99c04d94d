global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: dseta-learner
    static_configs:
      - targets: ["learner:8000"]
  - job_name: dseta-worker
    dns_sd_configs:  # Compose gives the name an address for each replica
      - {names: [worker], type: A, port: 8000}
