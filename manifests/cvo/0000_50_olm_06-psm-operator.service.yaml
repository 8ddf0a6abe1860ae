apiVersion: v1
kind: Service
metadata:
  name: package-server-manager-metrics
  namespace: openshift-operator-lifecycle-manager
  labels: {app: package-server-manager}
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
    include.release.openshift.io/ibm-cloud-managed: "true"
    service.alpha.openshift.io/serving-cert-secret-name: package-server-manager-serving-cert
spec:
  selector: {app: package-server-manager}
  ports:
    - {name: metrics, protocol: TCP, port: 8443, targetPort: metrics}
