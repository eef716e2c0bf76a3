{{- if .Values.sandboxes.admissionPolicy }}
{{- $name := printf "%s.%s.sandboxes" .Release.Name .Release.Namespace }}
# The right to make any pod would be the right to be root on a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: by-the-broker
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - {name: pod, expression: object.spec}
    - {name: inits, expression: "object.spec.?initContainers.orValue([])"}
    - {name: seals, expression: 'variables.inits.filter(c, c.name != "files")'}
    - {name: copiers, expression: 'variables.inits.filter(c, c.name == "files")'}
    - {name: containers, expression: variables.inits + object.spec.containers}
  validations:
    - message: a sandbox shares no namespace and no port with its node
      expression: >-
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false)
        && variables.containers.all(c, !has(c.ports))
    - message: a sandbox has no volume but emptyDirs, and no secret in a variable
      expression: >-
        variables.pod.?volumes.orValue([]).all(v, has(v.emptyDir))
        && variables.containers.all(c, !has(c.envFrom) && c.?env.orValue([]).all(e, !has(e.valueFrom) || has(e.valueFrom.fieldRef)))
    - message: a sandbox is confined, and cannot gain privileges
      expression: >-
        variables.pod.securityContext.seccompProfile.type == "RuntimeDefault" && !has(variables.pod.securityContext.seLinuxOptions)
        && !has(variables.pod.securityContext.appArmorProfile)
        && variables.containers.all(c, !c.securityContext.allowPrivilegeEscalation && c.securityContext.capabilities.drop == ["ALL"]
        && !has(c.securityContext.seccompProfile) && !has(c.securityContext.seLinuxOptions) && !has(c.securityContext.appArmorProfile) && !has(c.securityContext.procMount))
    - message: a sandbox's container is not root, and has no capability
      expression: (variables.copiers + variables.pod.containers).all(c, c.securityContext.runAsNonRoot && !has(c.securityContext.capabilities.add))
    - message: a sandbox runs only the runner, and has the kubelet call nothing
      expression: >-
        variables.containers.all(c, !has(c.args) && !has(c.lifecycle) && !has(c.livenessProbe) && !has(c.readinessProbe) && !has(c.startupProbe))
        && variables.pod.containers.all(c, c.command[0] == "/.remit/bin/remit-runner" && c.command[1] == "sandbox" && "--sealed" in c.command)
        && variables.copiers.all(c, !has(c.restartPolicy) && c.command == ["/.remit/bin/remit-runner", "version", "--copy-image-files"])
    # Any tag will do, as old replicas still start sandboxes during an upgrade.
    - message: a sandbox is sealed by Remit's own image
      expression: >-
        size(variables.seals) == 1 && variables.inits[0].name != "files" && variables.seals.all(c, !has(c.restartPolicy) && c.image.startsWith({{ printf "%s:" .Values.image.repository | quote }})
        && !c.image.substring({{ len .Values.image.repository }}).contains("/")
        && c.command == ["/bin/remit-runner", "seal", "--user", string(c.command[3]), "--pod-ip", "$(POD_IP)", "--node-ip", "$(NODE_IP)"]
        && c.securityContext.capabilities.add.all(name, name in ["NET_ADMIN", "CHOWN"]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ include "remit.sandboxes" . }}}
{{- end }}
