# Has the Prometheus Operator scrape psm and alert on it. psm gets no further right.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
