apiVersion: v1
kind: Service
metadata:
  name: psm-metrics
  namespace: olm
  labels: {app.kubernetes.io/name: psm}
spec:
  selector: {app.kubernetes.io/name: psm}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: psm
  namespace: olm
  labels: {app.kubernetes.io/name: psm}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: psm}
  endpoints:
    - port: metrics
      interval: 30s
      honorLabels: true # a series' namespace is its CSV's
