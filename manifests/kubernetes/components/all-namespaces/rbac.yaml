apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm-enforcer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-enforcer}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
