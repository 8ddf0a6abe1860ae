# Roles for people. Nobody is bound to them, and no standard role aggregates them.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-managedoperator-viewer
rules:
  - apiGroups: [psm-project.github.io]
    resources: [managedoperators]
    verbs: [get, list, watch]
---
# Whoever has this role is cluster-admin in effect, because a bundle can grant any right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-managedoperator-editor
rules:
  - apiGroups: [psm-project.github.io]
    resources: [managedoperators]
    verbs: [get, list, watch, create, update, patch, delete]
