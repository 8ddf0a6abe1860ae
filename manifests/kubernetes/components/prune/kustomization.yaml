# Deletes a CSV whose manifest is gone, and the cluster-scoped objects that CSVs leave behind.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: psm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --prune}
  - target: {kind: ClusterRole, name: psm-enforcer}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [operators.coreos.com], resources: [clusterserviceversions], verbs: [delete]}}
  # A removed component's stored revisions go with it.
  - target: {kind: Role, name: psm}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [configmaps], verbs: [delete]}}
