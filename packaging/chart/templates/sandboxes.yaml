{{- $namespace := include "remit.sandboxes" . }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "remit.labels" . | nindent 4 }}
    # No lower level lets the init container have NET_ADMIN. The admission policy is the stricter one.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-sandbox
  namespace: {{ $namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
automountServiceAccountToken: false
imagePullSecrets:
  {{- range .Values.sandboxes.pullSecrets }}
  - name: {{ quote . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
# A second barrier, where the cluster enforces it: nothing in, and nothing out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "remit.labels" $ | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
