apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
    include.release.openshift.io/ibm-cloud-managed: "true"
    include.release.openshift.io/hypershift: "true"
spec:
  podSelector:
    matchLabels: {app: package-server-manager}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8443}
  egress:
    - {} # no selector can name the API server, whose address and port vary
