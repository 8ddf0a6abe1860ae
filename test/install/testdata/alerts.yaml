rule_files: [rules.yaml]
tests:
  - name: drift counts across a new leader, but not while paused, fought over, rolled back or retired
    interval: 1m
    input_series:
      - {series: 'psm_component_condition{namespace="olm", name="drifted", condition="InSync", pod="a"}', values: 0x7 stale}
      - {series: 'psm_component_enforced{namespace="olm", name="drifted", pod="a"}', values: 1x7 stale}
      - {series: 'psm_component_condition{namespace="olm", name="drifted", condition="InSync", pod="b"}', values: _x8 0x20}
      - {series: 'psm_component_enforced{namespace="olm", name="drifted", pod="b"}', values: _x8 1x20}
      - {series: 'psm_component_rolled_back{namespace="olm", name="drifted"}', values: 0x30}
      - {series: 'psm_component_condition{namespace="olm", name="rolled-back", condition="InSync"}', values: 0x30}
      - {series: 'psm_component_enforced{namespace="olm", name="rolled-back"}', values: 1x30}
      - {series: 'psm_component_rolled_back{namespace="olm", name="rolled-back"}', values: 1x30}
      - {series: 'psm_component_condition{namespace="olm", name="fine", condition="InSync"}', values: 1x30}
      - {series: 'psm_component_enforced{namespace="olm", name="fine"}', values: 1x30}
      - {series: 'psm_component_condition{namespace="olm", name="paused", condition="InSync"}', values: 0x30}
      - {series: 'psm_component_condition{namespace="olm", name="paused", condition="Paused"}', values: 1x30}
      - {series: 'psm_component_enforced{namespace="olm", name="paused"}', values: 1x30}
      - {series: 'psm_component_condition{namespace="olm", name="fought", condition="InSync"}', values: 0x30}
      - {series: 'psm_component_enforced{namespace="olm", name="fought"}', values: 1x30}
      - {series: 'psm_component_fight{namespace="olm", name="fought", rival="helm"}', values: 1x30}
      - {series: 'psm_component_condition{namespace="olm", name="retired", condition="InSync"}', values: 0x30}
      - {series: 'psm_component_enforced{namespace="olm", name="retired"}', values: 0x30}
    alert_rule_test:
      - {alertname: PSMLastingDrift, eval_time: 14m}
      - alertname: PSMLastingDrift
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: olm, name: drifted}
            exp_annotations:
              summary: A CSV does not match its manifest.
              description: CSV olm/drifted has been out of sync for 15 minutes.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmlastingdrift
  - name: a fight names the rival, and ends with its series
    interval: 1m
    input_series:
      - {series: 'psm_component_fight{namespace="olm", name="a", rival="helm"}', values: 1x7 stale}
    alert_rule_test:
      - {alertname: PSMFight, eval_time: 4m}
      - {alertname: PSMFight, eval_time: 9m}
      - alertname: PSMFight
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: olm, name: a, rival: helm}
            exp_annotations:
              summary: Another writer keeps changing a CSV.
              description: CSV olm/a keeps being changed by helm.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmfight
  - name: the default pause of an hour is not long
    interval: 1m
    input_series:
      - {series: 'psm_component_condition{namespace="olm", name="long", condition="Paused"}', values: 1x300}
      - {series: 'psm_component_condition{namespace="olm", name="short", condition="Paused"}', values: 1x60 0x240}
    alert_rule_test:
      - {alertname: PSMLongPause, eval_time: 3h}
      - alertname: PSMLongPause
        eval_time: 4h1m
        exp_alerts:
          - exp_labels: {severity: info, namespace: olm, name: long}
            exp_annotations:
              summary: A CSV has been paused for long.
              description: CSV olm/long has not been enforced for 4 hours.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmlongpause
  - name: degraded
    interval: 1m
    input_series:
      - {series: 'psm_component_condition{namespace="olm", name="a", condition="Degraded"}', values: 1x7 0x5}
      - {series: 'psm_component_condition{namespace="olm", name="fine", condition="Degraded"}', values: 0x12}
    alert_rule_test:
      - {alertname: PSMComponentDegraded, eval_time: 4m}
      - {alertname: PSMComponentDegraded, eval_time: 9m}
      - alertname: PSMComponentDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: olm, name: a}
            exp_annotations:
              summary: A component has a lasting fault.
              description: CSV olm/a is degraded.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmcomponentdegraded
  - name: a rollback fires at once, and ends with a retry
    interval: 1m
    input_series:
      - {series: 'psm_component_rolled_back{namespace="olm", name="a", pod="a"}', values: 0x2 1x4 0x5}
    alert_rule_test:
      - {alertname: PSMRolledBack, eval_time: 2m}
      - {alertname: PSMRolledBack, eval_time: 9m}
      - alertname: PSMRolledBack
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: olm, name: a}
            exp_annotations:
              summary: A release was rolled back.
              description: Component olm/a runs an earlier revision than its manifests name.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmrolledback
  - name: blindness names the kind, and a short outage passes
    interval: 1m
    input_series:
      - {series: 'psm_blind_watches{kind="Deployment", pod="a"}', values: 2x7 0x5}
      - {series: 'psm_blind_watches{kind="Pod", pod="a"}', values: 1x3 0x9}
    alert_rule_test:
      - {alertname: PSMBlind, eval_time: 4m}
      - {alertname: PSMBlind, eval_time: 9m}
      - alertname: PSMBlind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Deployment}
            exp_annotations:
              summary: psm cannot see part of the cluster.
              description: psm has been unable to watch Deployment for over 5 minutes.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmblind
  - name: a standby alone enforces nothing
    interval: 1m
    input_series:
      - {series: 'psm_leader{pod="a"}', values: 1x15 stale}
      - {series: 'psm_leader{pod="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: PSMAbsent, eval_time: 15m}
      - {alertname: PSMAbsent, eval_time: 24m}
      - alertname: PSMAbsent
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No psm is enforcing.
              description: No psm has reported itself as leader for 10 minutes.
              runbook_url: https://github.com/psm-project/psm/blob/main/docs/alerts.md#psmabsent
