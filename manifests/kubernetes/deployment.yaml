apiVersion: apps/v1
kind: Deployment
metadata:
  name: psm
  namespace: olm
  labels: {app.kubernetes.io/name: psm}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: psm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: psm}
    spec:
      serviceAccountName: psm
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: psm
          image: psm
          imagePullPolicy: IfNotPresent
          command: [/bin/psm, start]
          args:
            - --namespace=olm
            - --global-namespace=olm
            - --node-selector=kubernetes.io/os=linux
            # OLM's two pods have no anti-affinity, and may share the only worker. The first new pod then needs another node.
            - --tolerate=node-role.kubernetes.io/control-plane
            - --priority-class= # GKE refuses system-cluster-critical outside kube-system
            - --keep-version
            - --topology=$(TOPOLOGY)
          envFrom:
            - configMapRef: {name: psm-defaults}
            # Yours to create, with PACKAGESERVER_IMAGE. It overrides the defaults.
            - configMapRef: {name: psm-settings}
          env:
            - {name: GOMEMLIMIT, value: 32MiB} # measured in docs/performance.md
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
          resources:
            requests: {cpu: 10m, memory: 40Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
