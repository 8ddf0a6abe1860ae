# Records, requests, a bundle's status and a revision, as they are in clusters. Never change this file.
- apiVersion: v1
  data:
    408775bc5cc64f3ccd3f: '{"namespace":"olm","name":"widget","history":[{"number":1,"digest":"a","csv":"widget.v1","version":"1.0.0","source":"widget","image":"image","bundle":true,"time":"2026-01-02T03:04:05Z","rolledOut":"2026-01-02T03:04:05Z","outcome":"Good","cause":"none","slot":3,"secret":true}],"inForce":1,"crdsFrom":2,"rollback":{"offered":"b","cause":"stuck"},"request":"id","refusal":"no","csvs":[{"name":"widget.v1","created":true,"replaces":"","replacedBy":"widget.v2"}],"inventory":[{"group":"rbac.authorization.k8s.io","version":"v1","kind":"Role","namespace":"olm","name":"widget","phase":4,"found":true}]}'
    format: "1"
  kind: ConfigMap
  metadata:
    labels:
      psm.instance: default
      psm.state: records
    name: psm-default.records-00
    namespace: olm
- apiVersion: v1
  data:
    408775bc5cc64f3ccd3f: '{"id":"id","namespace":"olm","name":"widget","by":"ann","from":"b","rollBackTo":1}'
    format: "1"
  kind: ConfigMap
  metadata:
    labels:
      psm.instance: default
      psm.state: requests
    name: psm-default.requests
    namespace: olm
- apiVersion: v1
  data:
    35e2db84ac9c86af62ce: '{"namespace":"olm","name":"widget.v1","repairs":[{"time":"2026-01-02T03:04:05Z","object":"Role
      widget","writer":"kubectl","paths":["rules"]}],"bundleUID":"uid","component":"widget","bundle":true,"version":"1.0.0","image":"image","phase":"Succeeded","revision":"a","offered":"b","faults":{"Available":"2026-01-02T03:04:05Z"},"spec":"c","installs":{"widget":{"spec":"d","deployment":"e","overridden":["manager/A"]}}}'
    format: "1"
  kind: ConfigMap
  metadata:
    labels:
      psm.instance: default
      psm.state: status
    name: psm-default.status-21
    namespace: olm
- apiVersion: v1
  binaryData:
    content: H4sIAAAAAAAA/3RTzW7cPAx8F54NJ/t9OaQCcgh66KUtihZIUQR74EqMV11ZFCja7Xbhdy+43h+3QU+2+DMczkgHqDyIJ3DwI4aOFBrwdQR3gF3MARy8TUNVki8kY/T0RFIjZ2gASzwfHHAhQWWprWchtk9/M64wlS2uoIGeFAMqGm7G/jquHVcwNVALecvFXBVTst+qgkrdHhwEKon3PWVjdy69Biu4579gF3VCJUWPFdyqgUqJvLJYokf12/e4oVTtiKVc26epAaW+JFQ61i74p3+3nGd6zooxk/xBrceMHQk0EHvsLCLUxaqyb+kn9iXRzYzlTLLCctrsgvaJRcHd3939P60bEJqtMyrTtD7Ov2h2mE6h8eLRqr1tb83eoSr35+5ALzFHjZyPOEdf6+z1q1SItSTcf5zX+XpWugiPMZDMRScLP3Cgmb7ui5U/pmSNtaBRbqAOxVakAE5lINvIJ8I8FFOQMm6S5V4wVZp3Qx2Osl/LJksU9LtZzov3myGHRK8u20L5+duAonSkC2LuGWDdAG++kz/p3wnbNJAN+hYH3bLEX2i6tLv72kaGpcyjmXd6O5852ZB8hreXkvpTZEmrbLESuDu7oTLa3s8GtDbNO6oKDl7MOs5qr8DBt//eDOHd0xAeHx7AtCucot8fb2XgorOoDQintEG/uwg5/Q4AAP//vn5DWfIDAAA=
  data:
    format: "1"
  kind: ConfigMap
  metadata:
    annotations:
      psm.digest: 3ff1cbc4033abc1d9ecf183d
      psm.part: "0"
      psm.parts: "1"
    labels:
      psm.instance: default
      psm.record: 408775bc5cc64f3ccd3f
      psm.slot: "3"
      psm.state: revision
    name: psm-default.revision-408775bc5cc64f3ccd3f-3-0
    namespace: olm
