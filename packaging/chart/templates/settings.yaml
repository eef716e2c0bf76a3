apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
data:
  remit.yaml: {{ include "remit.config" . | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
data: {{ .Values.policy | toJson }}
{{- if not .Values.keysSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "remit.keys" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "remit.keys" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
  annotations:
    # Without these keys the database's secrets are lost, and every device must be invited again.
    helm.sh/resource-policy: keep
data:
  {{- range list "audit.key" "link.key" "vault.key" }}
  {{ . }}: {{ get $kept . | default (genPrivateKey "ed25519" | b64enc) }}
  {{- end }}
  admin.token: {{ get $kept "admin.token" | default (printf "remit_%s" (randAlphaNum 52 | lower) | b64enc) }}
{{- end }}
