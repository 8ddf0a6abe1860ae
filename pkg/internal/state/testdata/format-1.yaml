# What format 1 looks like in a cluster. Every later psm must read it whole, so this file never changes.
- metadata:
    name: psm-packageserver.controller
    namespace: olm
    labels: {psm.state: controller, psm.instance: packageserver}
  data:
    format: "1"
    controller: '{"namespace":"olm","instance":"packageserver","lease":"packageserver-controller-lock","stopped":true,"observe":true,"settings":{"topology":"SingleReplica","ignore":["a:/spec/x"],"globalNamespace":"olm","embedded":{"name":"packageserver","image":"olm:1","interval":"5m","nodeSelector":""}}}'
- metadata:
    name: psm-packageserver.status-28
    namespace: olm
    labels: {psm.state: status, psm.instance: packageserver}
  data:
    format: "1"
    "3cec373b8afe47b30236": '{"namespace":"olm","name":"packageserver","source":"embedded","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-01-02T03:04:05Z","reason":"AsExpected","message":""}],"repairs":[{"time":"2026-01-02T03:04:05Z","writer":"kubectl-edit","paths":["spec.version"]}],"uid":"u1","applied":"d1","permanent":true,"replacedBy":"next","pauseID":"p1","serviceUID":"s1"}'
- metadata:
    name: psm-pauses
    namespace: olm
    labels: {psm.state: pauses}
  data:
    format: "1"
    "3cec373b8afe47b30236": '{"id":"p1","namespace":"olm","name":"packageserver","by":"admin","reason":"<incident>","until":"2026-01-02T04:04:05Z"}'
