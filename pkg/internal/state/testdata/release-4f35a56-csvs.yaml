# What release 4f35a56 stored for lone CSVs, one paused and one replaced, with the folder of manifests renamed. Never change this file.
- data:
    controller: '{"namespace":"test-nb4pcvvk","instance":"default","lease":"psm-default-lock","settings":{"globalNamespace":"openshift-marketplace"}}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: controller
    name: psm-default.controller
    namespace: test-nb4pcvvk
- data:
    e376c12f7ae9421175e9: '{"namespace":"test-nb4pcvvk","name":"dropped.v1","source":"/manifests/dropped.v1.yaml","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"uid":"fd937b48-308e-40e2-bcbe-b4c9a35d825e","applied":"3cf904c3c1469231ecae0a0d"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-03
    namespace: test-nb4pcvvk
- data:
    cd9b5b8b726f25cfa770: '{"namespace":"test-nb4pcvvk","name":"replaced.v1","source":"/manifests/replaced.v1.yaml","conditions":[{"type":"InSync","status":"False","lastTransitionTime":"2026-12-29T14:06:19Z","reason":"Replaced","message":"replaced
      by replaced.v2, so psm no longer writes or creates it; remove its manifest"},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""}],"uid":"5fa1dc4f-0b88-409c-911b-98120aac6762","applied":"a53b7c544b2d0d6f5d92fa99","replacedBy":"replaced.v2"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-13
    namespace: test-nb4pcvvk
- data:
    d5b754655bba665ed38d: '{"namespace":"test-nb4pcvvk","name":"gadget.v1","source":"/manifests/gadget.v1.yaml","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"Paused","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotPaused","message":""},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"repairs":[{"time":"2026-12-29T14:06:18Z","writer":"an-earlier-writer","paths":["spec.install.spec.deployments[gadget].spec.template.spec.containers[manager].image"]}],"uid":"a7bb644d-5097-4caa-8984-431c283ad44f","applied":"cf03aa2055bf52671c744936"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-21
    namespace: test-nb4pcvvk
- data:
    1945140c721f062ff746: '{"namespace":"test-nb4pcvvk","name":"widget.v1","source":"/manifests/widget.v1.yaml","conditions":[{"type":"InSync","status":"False","lastTransitionTime":"2026-12-29T14:06:19Z","reason":"Drifted","message":"differs
      from the manifest at spec.install.spec.deployments[widget].spec.template.spec.containers[manager].image,
      changed by kubectl-edit"},{"type":"Paused","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"PauseRequested","message":"paused
      by admin until 2026-12-29T15:06:18Z: ticket 4711"},{"type":"Available","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoOperatorGroup","message":"OLM
      has not touched the CSV, and the namespace has no OperatorGroup; create one"},{"type":"Progressing","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NotInstalled","message":""},{"type":"Degraded","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"AsExpected","message":""},{"type":"LoadBalancerManaged","status":"False","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NoLoadBalancer","message":""},{"type":"DependenciesResolved","status":"True","lastTransitionTime":"2026-12-29T14:06:18Z","reason":"NothingRequired","message":""}],"uid":"3a7416d4-9cd4-4a41-898a-49dc8dcb3fcc","applied":"106d42b5a0a7afda64ef3aeb","pauseID":"R5IDA3BTZSXXXHTUNUI47S5J7S"}'
    format: "1"
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-25
    namespace: test-nb4pcvvk
- data:
    1945140c721f062ff746: '{"id":"R5IDA3BTZSXXXHTUNUI47S5J7S","namespace":"test-nb4pcvvk","name":"widget.v1","by":"admin","reason":"ticket
      4711","until":"2026-12-29T15:06:18.792210133Z"}'
    format: "1"
  metadata:
    labels:
      psm.state: pauses
    name: psm-pauses
    namespace: test-nb4pcvvk
