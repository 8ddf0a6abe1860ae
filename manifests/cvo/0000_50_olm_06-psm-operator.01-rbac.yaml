apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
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
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: package-server-manager}
subjects:
  - {kind: ServiceAccount, namespace: openshift-operator-lifecycle-manager, name: package-server-manager}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: package-server-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
rules:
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
    resourceNames: [olm-operator-binding-openshift-operator-lifecycle-manager]
    verbs: [list, watch]
  # A CSV's health includes that of the APIs that it owns.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # To check who asks for metrics, and a new version's rights.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: package-server-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: package-server-manager}
subjects:
  - {kind: ServiceAccount, namespace: openshift-operator-lifecycle-manager, name: package-server-manager}
