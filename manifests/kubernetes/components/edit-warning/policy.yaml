apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: psm-edit-warning
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    # The selector picks psm's objects, of any kind. A single * matches no subresource, so status writes pass.
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: [UPDATE]
    objectSelector:
      matchExpressions:
        - {key: psm.managed, operator: In, values: ["true", shared]}
        - {key: olm.copiedFrom, operator: DoesNotExist} # a copy has its original's labels
  matchConditions:
    # The field manager covers every instance, and the dry run of psm diff.
    - name: not-psm
      expression: "!request.options.?fieldManager.orValue('').matches('^psm(:|$)')"
  variables:
    - name: isCSV
      expression: request.resource.group == 'operators.coreos.com' && request.resource.resource == 'clusterserviceversions'
    - name: labels
      expression: oldObject.metadata.?labels.orValue({})
    # An edit that psm would revert takes a field from its entry in managedFields. OLM's cluster-wide copies of roles have no such entry.
    - name: overridden
      expression: >-
        oldObject.metadata.?managedFields.orValue([]).filter(entry,
          entry.?manager.orValue('').startsWith('psm:') && !(entry in object.metadata.?managedFields.orValue([])))
    # Each is NAMESPACE/NAME, as psm pause takes it.
    - name: components
      expression: >-
        !variables.isCSV ? variables.overridden.map(entry, entry.manager.substring(4))
        : 'psm.managed' in variables.labels && object.spec != oldObject.spec
          ? [request.namespace + '/' + variables.labels[?'psm.component'].orValue(request.name)] : []
    - name: instanceNamespace
      expression: variables.labels[?'psm.instance-namespace'].orValue(params.metadata.namespace)
    # The policy sees only the pauses of the instances in its parameter's namespace.
    - name: pauses
      expression: "variables.instanceNamespace == params.metadata.namespace ? params.?data.orValue({}) : {}"
    - name: enforced
      expression: >-
        variables.components.filter(component, !variables.pauses.exists(key,
          variables.pauses[key].contains('"namespace":"' + component.replace('/', '","name":"') + '"')))
  validations:
    - expression: size(variables.enforced) == 0
      message: psm enforces this object and will revert this edit unless it is paused; see psm pause --help
      messageExpression: >-
        'psm enforces this ' + (variables.isCSV ? 'CSV' : request.kind.kind) + ' and will revert this edit unless it is paused. '
        + 'To keep an edit, first run: psm pause ' + variables.enforced[0] + ' --namespace '
        + variables.labels[?'psm.instance-namespace'].orValue(variables.enforced[0].split('/')[0])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: psm-edit-warning
spec:
  policyName: psm-edit-warning
  validationActions: [Warn]
  # psm creates this ConfigMap when it first leads. Until then it reverts nothing, and there is no warning.
  paramRef: {namespace: olm, name: psm-pauses, parameterNotFoundAction: Allow}
