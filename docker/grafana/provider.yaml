apiVersion: 1
providers:
  - {name: dseta, type: file, options: {path: /etc/grafana/dashboards}}
