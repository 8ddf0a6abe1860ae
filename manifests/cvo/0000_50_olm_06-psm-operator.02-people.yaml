# Roles for people. Nobody is bound to them.
---
# psm status, describe, history, diff and resolve.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm-viewer
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions]
    verbs: [get, list]
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, operatorgroups, subscriptions]
    verbs: [list]
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
# What a viewer needs outside psm's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-viewer
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
rules:
  # psm diff shapes a CSV as the controller does.
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, apiservers]
    resourceNames: [cluster]
    verbs: [list]
  # psm resolve reads the global catalogs. A Role would not do, as their namespace varies and may not exist.
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources]
    verbs: [list]
---
# psm status, psm pause and psm resume.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm-pauser
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [psm-pauses]
    verbs: [get, update]
---
# psm status, psm rollback and psm retry.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm-operator
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # A named create holds for a server-side apply. Without the name, this role could create manifests or revisions for psm to enforce.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [psm-packageserver.requests]
    verbs: [get, create, update, patch]
