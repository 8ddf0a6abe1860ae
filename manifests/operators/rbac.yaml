apiVersion: v1
kind: ServiceAccount
metadata:
  name: psm
  namespace: psm-system
---
# These rights make psm cluster-admin in effect: see docs/security.md. They hold everywhere, as a ManagedOperator may name any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: psm-managedoperator-controller
rules:
  - apiGroups: [psm-project.github.io]
    resources: [managedoperators]
    verbs: [get, list, watch]
  - apiGroups: [psm-project.github.io]
    resources: [managedoperators/status]
    verbs: [patch]
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions]
    verbs: [get, list, watch, create, update, delete]
  # Events about a ManagedOperator are stored in the namespace default.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  # To explain ill health, and to resolve what an operator requires.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  - apiGroups: [operators.coreos.com]
    resources: [catalogsources, subscriptions]
    verbs: [list, watch]
  # To hand an operator back to a Subscription.
  - apiGroups: [operators.coreos.com]
    resources: [subscriptions/status]
    verbs: [patch]
  # To prompt OLM when a rollout is stuck.
  - apiGroups: [operators.coreos.com]
    resources: [clusterserviceversions/status]
    verbs: [update]
  # patch prompts OLM too, create is for a dry run, and delete is for rollout.allowDowntime.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  # To check that a new version can take over.
  - apiGroups: [operators.coreos.com]
    resources: [operatorconditions]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # OpenShift's topology and TLS profile. Elsewhere the answer must be Not Found, not Forbidden.
  - apiGroups: [config.openshift.io]
    resources: [infrastructures, apiservers]
    resourceNames: [cluster]
    verbs: [list, watch]
  # The rest is for the objects of bundles, and for pull secrets.
  # The controller never deletes these two kinds, since other people's data would go with them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create, patch]
  # An operator needs rights that psm does not hold.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [operators.coreos.com]
    resources: [operatorgroups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors, prometheusrules, servicemonitors]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [console.openshift.io]
    resources: [consoleclidownloads, consolelinks, consoleplugins, consolequickstarts, consoleyamlsamples]
    verbs: [get, list, watch, create, patch, delete]
  # To check existing custom resources against a CRD's new schema. RBAC cannot name only the custom kinds.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: psm-managedoperator-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: psm-managedoperator-controller}
subjects:
  - {kind: ServiceAccount, namespace: psm-system, name: psm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: psm
  namespace: psm-system
rules:
  # Status, pauses and stored revisions. A revision that holds a Secret is itself kept in Secrets.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [psm-default-lock]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: psm
  namespace: psm-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: psm}
subjects:
  - {kind: ServiceAccount, namespace: psm-system, name: psm}
