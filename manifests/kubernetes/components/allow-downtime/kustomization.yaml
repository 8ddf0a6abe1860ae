# Deletes a Deployment when an upgrade cannot go on otherwise, as with a changed selector. It goes with own-manifests.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: psm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --allow-downtime}
  - target: {kind: ClusterRole, name: psm-enforcer}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [apps], resources: [deployments], verbs: [delete]}}
