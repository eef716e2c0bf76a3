{{- define "remit.labels" -}}
app.kubernetes.io/name: remit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "remit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "remit.keys" -}}
{{ .Values.keysSecret | default (printf "%s-keys" .Release.Name) }}
{{- end }}

{{- define "remit.sandboxes" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Namespace) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes need a namespace of their own, or the broker's right to make pods would reach its secrets" }}
{{- end }}
{{- $namespace }}
{{- end }}

{{- define "remit.config" -}}
{{- $sandboxes := .Values.sandboxes }}
{{- $kubernetes := dict "namespace" (include "remit.sandboxes" .) "runnerImage" (include "remit.image" .) "serviceAccount" (printf "%s-sandbox" .Release.Name) "defaultImage" $sandboxes.defaultImage "runtimeClass" $sandboxes.runtimeClass }}
{{- $fixed := dict "dataDir" "/data/broker" "keysDir" "/keys" "listen" ":7400" "metricsListen" ":7403" "runtime" "kubernetes" "kubernetes" $kubernetes "devices" (dict "listen" ":7401") }}
{{- $usual := dict "log" (dict "format" "json") "publicUrl" (.Values.publicUrl | default (printf "%s://%s.%s.svc:7400" (ternary "https" "http" (hasKey .Values.config "tls")) .Release.Name .Release.Namespace)) }}
{{- if .Values.policy }}
{{- $_ := set $usual "policy" "/policy" }}
{{- end }}
{{- mergeOverwrite $usual (deepCopy .Values.config) $fixed | toYaml }}
{{- end }}
