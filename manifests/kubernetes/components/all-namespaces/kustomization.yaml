# Lets psm enforce in every namespace, with one watch per kind for all of them. docs/security.md says what that grants.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
