# Lets psm install whole bundles, which makes it cluster-admin in effect: see docs/security.md. It goes with own-manifests.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  # A stored revision that holds a Secret is itself kept in Secrets.
  - target: {kind: Role, name: psm}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}}
