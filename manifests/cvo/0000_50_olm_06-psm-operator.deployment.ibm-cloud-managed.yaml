# HyperShift applies every file of this profile that it does not know by name, so
# the profile can have no file for an account, and this Deployment shares OLM's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  labels: {app: package-server-manager}
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/ibm-cloud-managed: "true"
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: package-server-manager}
  template:
    metadata:
      labels: {app: package-server-manager}
      annotations:
        kubectl.kubernetes.io/default-container: package-server-manager
        openshift.io/required-scc: restricted-v2
        target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
    spec:
      serviceAccountName: olm-operator-serviceaccount
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: package-server-manager-serving-cert
          secret: {secretName: package-server-manager-serving-cert}
      containers:
        - name: package-server-manager
          image: registry.example/placeholder:package-server-manager
          imagePullPolicy: IfNotPresent
          command: [/bin/psm, start]
          args:
            - --name=$(PACKAGESERVER_NAME)
            - --namespace=$(PACKAGESERVER_NAMESPACE)
            - --tls-cert=/etc/tls/private/tls.crt
            - --tls-key=/etc/tls/private/tls.key
            - --client-ca=/etc/tls/private/tls.crt
          env:
            - {name: PACKAGESERVER_NAME, value: packageserver}
            - {name: PACKAGESERVER_IMAGE, value: "registry.example/placeholder:operator-lifecycle-manager"}
            - name: PACKAGESERVER_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: RELEASE_VERSION, value: "0.0.1-snapshot"}
            - {name: GOMEMLIMIT, value: 32MiB} # measured in docs/performance.md
          ports:
            - {name: metrics, containerPort: 8443}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 8443, path: /healthz}
            initialDelaySeconds: 30
          # /healthz, unlike /readyz, also works if the stock manager's image is put back.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 8443, path: /healthz}
          resources:
            requests: {cpu: 10m, memory: 40Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: package-server-manager-serving-cert, mountPath: /etc/tls/private, readOnly: true}
