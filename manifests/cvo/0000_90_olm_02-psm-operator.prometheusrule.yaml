apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: package-server-manager
  namespace: openshift-operator-lifecycle-manager
  annotations:
    capability.openshift.io/name: OperatorLifecycleManager
    include.release.openshift.io/self-managed-high-availability: "true"
spec:
  groups:
    # Each rule aggregates the pod away, so that a new leader does not restart its clock.
    - name: psm
      rules:
        - alert: PSMLastingDrift
          expr: |
            max by (namespace, name) (psm_component_condition{condition="InSync"} != 1 and ignoring (condition) psm_component_enforced == 1)
              unless on (namespace, name) (psm_component_condition{condition="Paused"} == 1 or psm_component_fight or psm_component_rolled_back == 1)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A CSV does not match its manifest.
            description: CSV {{ $labels.namespace }}/{{ $labels.name }} has been out of sync for 15 minutes.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmlastingdrift
        - alert: PSMFight
          expr: max by (namespace, name, rival) (psm_component_fight)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Another writer keeps changing a CSV.
            description: CSV {{ $labels.namespace }}/{{ $labels.name }} keeps being changed by {{ $labels.rival }}.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmfight
        - alert: PSMLongPause
          expr: max by (namespace, name) (psm_component_condition{condition="Paused"} == 1)
          for: 4h
          labels: {severity: info}
          annotations:
            summary: A CSV has been paused for long.
            description: CSV {{ $labels.namespace }}/{{ $labels.name }} has not been enforced for 4 hours.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmlongpause
        - alert: PSMComponentDegraded
          expr: max by (namespace, name) (psm_component_condition{condition="Degraded"} == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A component has a lasting fault.
            description: CSV {{ $labels.namespace }}/{{ $labels.name }} is degraded.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmcomponentdegraded
        - alert: PSMRolledBack
          expr: max by (namespace, name) (psm_component_rolled_back == 1)
          labels: {severity: warning}
          annotations:
            summary: A release was rolled back.
            description: Component {{ $labels.namespace }}/{{ $labels.name }} runs an earlier revision than its manifests name.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmrolledback
        - alert: PSMBlind
          expr: max by (kind) (psm_blind_watches) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: psm cannot see part of the cluster.
            description: psm has been unable to watch {{ $labels.kind }} for over 5 minutes.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmblind
        - alert: PSMAbsent
          expr: absent(psm_leader == 1)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: No psm is enforcing.
            description: No psm has reported itself as leader for 10 minutes.
            runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmabsent
