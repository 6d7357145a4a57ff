# A service with its endpoint, scraped through the Prometheus Operator. First make the token:
#
#     kubectl create secret generic loopwatch --from-literal=token="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      containers:
        - name: shop
          image: shop:1.0
          env:
            - name: LOOPWATCH_LISTEN
              value: 0.0.0.0:7117
            # Without it only /metrics and /healthz are served.
            - name: LOOPWATCH_TOKEN
              valueFrom:
                secretKeyRef: { name: loopwatch, key: token }
          ports:
            - { name: loopwatch, containerPort: 7117 }
          # Restarts after 30 s of a hang, by when its stack has been logged and its site scraped.
          livenessProbe:
            httpGet: { path: /healthz, port: loopwatch }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            # A CPU limit stops every loop until the period ends, which shows as `starved`.
            requests: { cpu: "2" }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shop
spec:
  selector:
    matchLabels: { app: shop }
  podMetricsEndpoints:
    - port: loopwatch
      interval: 15s
