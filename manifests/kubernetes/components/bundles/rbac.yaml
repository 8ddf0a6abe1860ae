apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-bundles
rules:
  # The controller never deletes these two kinds, since other people's data would go with them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create, patch]
  # An operator needs rights that psm does not hold.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [operatorgroups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors, prometheusrules, servicemonitors]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [console.openshift.io]
    resources: [consoleclidownloads, consolelinks, consoleplugins, consolequickstarts, consoleyamlsamples]
    verbs: [get, list, watch, create, patch, delete]
  # To check existing custom resources against a CRD's new schema. RBAC cannot name only the custom kinds.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm-bundles
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-bundles}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
---
# A bundle may name a namespace that does not exist yet, where nobody could have bound psm.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm-bundles-enforcer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-enforcer}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
