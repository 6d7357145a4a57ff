apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      # Grafana works out $__rate_interval from this, so it must be Prometheus's scrape_interval.
      timeInterval: 5s
