# Replaces a revision that does not become healthy with the last good one. It goes with own-manifests, and adds no right.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: psm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --rollback}
