# psm beside upstream OLM, in the namespace olm. docs/install-kubernetes.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - people.yaml
  - networkpolicy.yaml
  - deployment.yaml
configMapGenerator:
  - name: psm-defaults
    namespace: olm
    literals: [TOPOLOGY=auto]
images:
  - name: psm
    newName: localhost/psm
    newTag: devel
components:
# - components/own-manifests
# - components/bundles
# - components/rollback
# - components/allow-downtime
# - components/all-namespaces
# - components/prune
# - components/install-dependencies
# - components/monitoring
# - components/edit-warning
