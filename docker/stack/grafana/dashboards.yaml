apiVersion: 1
providers:
  - name: lakefeed
    options:
      path: /etc/grafana/dashboards
