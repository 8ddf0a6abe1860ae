# Enforces the CSVs in the ConfigMap psm-manifests beside the embedded one, and resolves what they require.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: psm}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --manifests=embedded}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --manifests=/etc/psm/manifests}
  - target: {kind: Deployment, name: psm}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: psm}
      spec:
        template:
          spec:
            volumes:
              - name: manifests
                configMap: {name: psm-manifests, optional: true} # the embedded CSV does not wait for it
            containers:
              - name: psm
                env:
                  - {name: GOMEMLIMIT, value: 192MiB}
                volumeMounts:
                  - {name: manifests, mountPath: /etc/psm/manifests, readOnly: true}
  - target: {kind: ClusterRole, name: psm-enforcer}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [operators.coreos.com], resources: [catalogsources], verbs: [list, watch]}}
      # To take away a successor of psm's own that failed, after handing its webhook Service back.
      - {op: add, path: /rules/-, value: {apiGroups: [operators.coreos.com], resources: [clusterserviceversions], verbs: [delete]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [services], verbs: [patch]}}
