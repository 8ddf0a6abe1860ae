apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-collector
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list, watch, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch, delete]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm-collector
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-collector}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
