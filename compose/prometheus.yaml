global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [../ops/alerts.yaml]

scrape_configs:
  # Compose answers a service's name with the address of each of its containers.
  - job_name: wf
    dns_sd_configs:
      - {names: [scheduler, worker], type: A, port: 9464, refresh_interval: 10s}
