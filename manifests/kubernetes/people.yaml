# Roles for people. Nobody is bound to them.
---
# psm status, psm diff and psm resolve.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm-viewer
  namespace: olm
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
    resources: [catalogsources, operatorgroups]
    verbs: [list]
---
# What psm diff needs besides, to shape a CSV as the controller does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-viewer
rules:
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, apiservers]
    resourceNames: [cluster]
    verbs: [list]
---
# psm status, psm pause and psm resume.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm-pauser
  namespace: olm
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
