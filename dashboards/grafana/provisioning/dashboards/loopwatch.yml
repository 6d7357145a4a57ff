apiVersion: 1
providers:
  - name: loopwatch
    type: file
    folder: loopwatch
    options:
      path: /etc/grafana/dashboards/loopwatch
