apiVersion: v1
kind: ServiceAccount
metadata:
  name: psm
  namespace: olm
---
# What psm needs in each namespace where it enforces a CSV. Bind it with a RoleBinding there, or use the component all-namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-enforcer
rules:
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  # To explain ill health.
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [list, watch]
  - apiGroups: [operators.coreos.com]
    resources: [operatorgroups, subscriptions]
    verbs: [list, watch]
  # To see whether a conversion webhook still has its Service.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  # To prompt OLM when a rollout is stuck.
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [patch]
  # To check a new version's Deployments with a dry run. Only OLM really creates them.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create]
  # To check that a new version can take over.
  - apiGroups: [operators.coreos.com]
    resources: [operatorconditions]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: psm-enforcer
  namespace: olm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-enforcer}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm
  namespace: olm
rules:
  # Status and pauses.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [packageserver-controller-lock]
    verbs: [update]
  # The embedded CSV waits for this account, and for its role and binding.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [olm-operator-serviceaccount]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: psm
  namespace: olm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: psm}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm
rules:
  # Without this the answer is Forbidden, which does not show that the cluster is not OpenShift.
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, apiservers]
    resourceNames: [cluster]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["system:controller:operator-lifecycle-manager"]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [olm-operator-binding-olm]
    verbs: [list, watch]
  # A CSV's health includes that of the APIs that it owns.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # To check a new version's rights before it replaces the old one.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm}
subjects:
  - {kind: ServiceAccount, namespace: olm, name: psm}
