# The CVO applies files in name order and waits for each Deployment, so the account and its rights sort first.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
