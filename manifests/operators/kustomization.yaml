# psm for ManagedOperators, in the namespace psm-system, on upstream OLM or on OpenShift. docs/managed-operators.md has the steps.
# ../kubernetes is no base for this install, because its users switch components on by editing it. A test keeps the rights in step.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - psm-project.github.io_managedoperators.yaml
  - rbac.yaml
  - people.yaml
  - deployment.yaml
images:
  - name: psm
    newName: localhost/psm
    newTag: devel
