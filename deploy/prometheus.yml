global:
  scrape_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stream-sgd
    authorization:
      credentials_file: /run/secrets/token
    static_configs:
      - targets: ["learner:8000"]
