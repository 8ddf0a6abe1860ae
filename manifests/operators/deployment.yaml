apiVersion: apps/v1
kind: Deployment
metadata:
  name: psm
  namespace: psm-system
  labels: {app.kubernetes.io/name: psm}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: psm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: psm}
      annotations:
        openshift.io/required-scc: restricted-v2
    spec:
      serviceAccountName: psm
      nodeSelector: {kubernetes.io/os: linux}
      # OpenShift assigns the user ID, and elsewhere the image's applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: psm
          image: psm
          imagePullPolicy: IfNotPresent
          command: [/bin/psm, start]
          args:
            - --namespace=psm-system
            - --managed-operators
            - --pull-secret=psm-pull-secret # yours to create, if a registry needs a login or a CA
          env:
            # A soft limit with room for 1,000 operators. A hard limit would kill psm in a larger cluster.
            - {name: GOMEMLIMIT, value: 160MiB}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
          resources:
            requests: {cpu: 10m, memory: 200Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
