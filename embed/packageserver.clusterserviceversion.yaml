# The source of truth for the package server. psm adds the image, the replica
# count, the rolling update, the anti-affinity and the TLS flags at run time.
#
# OLM copies the annotations onto the pods, so changing one rolls them.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: packageserver
  labels:
    # OLM reports this CSV's phase on the ClusterOperator of this name.
    olm.clusteroperator.name: operator-lifecycle-manager-packageserver
    olm.version: 0.0.1-snapshot
  annotations:
    include.release.openshift.io/hypershift: "true"
    include.release.openshift.io/ibm-cloud-managed: "true"
    include.release.openshift.io/self-managed-high-availability: "true"
spec:
  displayName: Package Server
  description: Serves the contents of the cluster's catalogs as PackageManifest objects.
  version: 0.0.1-snapshot
  minKubeVersion: 1.11.0
  maturity: alpha
  keywords: [olm, catalog, packagemanifests]
  provider:
    name: Operator Framework
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: true}
    - {type: AllNamespaces, supported: true}
  apiservicedefinitions:
    owned:
      - name: packagemanifests
        group: packages.operators.coreos.com
        version: v1
        kind: PackageManifest
        displayName: Package Manifest
        description: One package of one catalog, with its channels and their newest bundles.
        deploymentName: packageserver
        containerPort: 5443
  install:
    strategy: deployment
    spec:
      clusterPermissions:
        - serviceAccountName: olm-operator-serviceaccount
          rules:
            - apiGroups: [authorization.k8s.io]
              resources: [subjectaccessreviews]
              verbs: [create, get]
            - apiGroups: [""]
              resources: [configmaps]
              verbs: [get, list, watch]
            - apiGroups: [operators.coreos.com]
              resources: [catalogsources]
              verbs: [get, list, watch]
            - apiGroups: [packages.operators.coreos.com]
              resources: [packagemanifests]
              verbs: [get, list]
            - apiGroups: [config.openshift.io]
              resources: [apiservers]
              resourceNames: [cluster]
              verbs: [get]
      deployments:
        - name: packageserver
          spec:
            selector:
              matchLabels: {app: packageserver}
            strategy:
              type: RollingUpdate
            template:
              metadata:
                labels: {app: packageserver}
                annotations:
                  openshift.io/required-scc: restricted-v2
                  target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
              spec:
                serviceAccountName: olm-operator-serviceaccount
                priorityClassName: system-cluster-critical
                nodeSelector:
                  kubernetes.io/os: linux
                  node-role.kubernetes.io/master: ""
                tolerations:
                  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
                  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
                  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
                securityContext:
                  runAsNonRoot: true
                  seccompProfile: {type: RuntimeDefault}
                volumes:
                  - {name: tmpfs, emptyDir: {}}
                containers:
                  - name: packageserver
                    imagePullPolicy: IfNotPresent
                    command: [/bin/package-server, -v=4, --secure-port, "5443", --global-namespace, openshift-marketplace]
                    ports:
                      - {containerPort: 5443, protocol: TCP}
                    livenessProbe:
                      httpGet: {scheme: HTTPS, port: 5443, path: /healthz}
                    readinessProbe:
                      httpGet: {scheme: HTTPS, port: 5443, path: /healthz}
                    resources:
                      requests: {cpu: 10m, memory: 50Mi}
                    securityContext:
                      allowPrivilegeEscalation: false
                      readOnlyRootFilesystem: true
                      capabilities: {drop: [ALL]}
                    terminationMessagePolicy: FallbackToLogsOnError
                    volumeMounts:
                      - {name: tmpfs, mountPath: /tmp}
