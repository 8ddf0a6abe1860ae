apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: package-server-manager-metrics
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
    include.release.openshift.io/ibm-cloud-managed: "true"
spec:
  namespaceSelector:
    matchNames: [openshift-operator-lifecycle-manager]
  selector:
    matchLabels: {app: package-server-manager}
  endpoints:
    - port: metrics
      scheme: https
      interval: 30s
      honorLabels: true # a series' namespace is its CSV's
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        caFile: /etc/prometheus/configmaps/serving-certs-ca-bundle/service-ca.crt
        serverName: package-server-manager-metrics.openshift-operator-lifecycle-manager.svc
