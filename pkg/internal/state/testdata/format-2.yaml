# The fields that format 2 added to a record, and a whole status. Never change this file.
- metadata:
    name: psm-default.records-00
    namespace: olm
    labels: {psm.state: records, psm.instance: default}
  data:
    format: "2"
    408775bc5cc64f3ccd3f: '{"namespace":"olm","name":"widget","csvs":[{"name":"widget.v1","permanent":true,"enforced":{"uid":"u","applied":"d","revision":"a"}}]}'
- metadata:
    name: psm-default.status-00
    namespace: olm
    labels: {psm.state: status, psm.instance: default}
  data:
    format: "2"
    408775bc5cc64f3ccd3f: '{"namespace":"olm","name":"widget","bundle":true,"offered":"b","pauseID":"p","csvs":[{"name":"widget.v1","source":"widget","version":"1.0.0","image":"image","phase":"Succeeded","revision":"a","replacedBy":"widget.v2","conditions":[{"type":"InSync","status":"True","lastTransitionTime":"2026-01-02T03:04:05Z","reason":"AsExpected","message":""}],"repairs":[{"time":"2026-01-02T03:04:05Z","object":"Role widget","writer":"kubectl","paths":["rules"]}],"serviceUID":"s","faults":{"Available":"2026-01-02T03:04:05Z"},"spec":"c","installs":{"widget":{"spec":"d","deployment":"e","overridden":["manager/A"]}}}]}'
