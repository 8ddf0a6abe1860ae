# OLM's chart denies all traffic in this namespace that no policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: psm
  namespace: olm
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: psm}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8080}
  egress:
    - {} # no selector can name the API server, a catalog or a registry, whose addresses and ports vary
