apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: psm-edit-warning
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [operators.coreos.com]
        apiVersions: [v1alpha1]
        resources: [clusterserviceversions]
        operations: [UPDATE]
    objectSelector:
      matchExpressions:
        - {key: psm.managed, operator: In, values: ["true"]}
        - {key: olm.copiedFrom, operator: DoesNotExist} # a copy has its original's labels
  matchConditions:
    # The field manager covers every instance, and the dry run of psm diff.
    - name: not-psm
      expression: "!(has(request.options.fieldManager) && request.options.fieldManager == 'psm')"
  validations:
    - expression: object.spec == oldObject.spec
      message: psm enforces this CSV and will revert this edit unless it is paused; see psm pause --help
      messageExpression: >-
        'psm enforces this CSV and will revert this edit unless it is paused. To keep an edit, first run: psm pause '
        + request.namespace + '/' + request.name + ' --namespace ' + oldObject.metadata.labels['psm.instance-namespace']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: psm-edit-warning
spec:
  policyName: psm-edit-warning
  validationActions: [Warn]
