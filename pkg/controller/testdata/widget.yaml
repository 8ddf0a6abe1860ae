apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: widget.v1
spec:
  displayName: Widget
  version: 1.0.0
  install:
    strategy: deployment
    spec:
      deployments:
        - name: widget
          spec:
            selector:
              matchLabels: {app: widget}
            template:
              metadata:
                labels: {app: widget}
              spec:
                containers:
                  - name: manager
                    image: registry.example/widget:1
