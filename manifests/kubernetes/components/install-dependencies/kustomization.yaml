# Subscribes to the packages that provide missing APIs. It goes with own-manifests, as the embedded CSV requires nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: psm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --install-dependencies}
  - target: {kind: ClusterRole, name: psm-enforcer}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [create]}}
