# Warns a person who edits an enforced CSV or a bundle's object. It never denies. It needs Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
