apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "remit.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "remit.labels" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "remit.config" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets:
        {{- range .Values.image.pullSecrets }}
        - name: {{ quote . }}
        {{- end }}
      nodeSelector: {{ .Values.nodeSelector | toJson }}
      tolerations: {{ .Values.tolerations | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "remit.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: broker
          image: {{ include "remit.image" . | quote }}
          args: [serve, --config=/config/remit.yaml, "--replica-listen=[$(POD_IP)]:7402", "--gate-private=$(NODE_IPS)"]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: NODE_IPS
              valueFrom: {fieldRef: {fieldPath: status.hostIPs}}
            - name: GOMEMLIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: REMIT_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ required "databaseSecret must name a Secret whose key `url` is the PostgreSQL database's" .Values.databaseSecret | quote }}
                  key: url
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7400}
            - {name: links, containerPort: 7401}
            - {name: replicas, containerPort: 7402}
            - {name: metrics, containerPort: 7403}
          # There is no liveness probe: a replica waits for its database, and a restart would only add a back-off.
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ ternary "HTTPS" "HTTP" (hasKey .Values.config "tls") }}}
            periodSeconds: 2
            timeoutSeconds: 6
          lifecycle:
            preStop:
              sleep: {seconds: 2} # until the Service has let go of it
          resources: {{ .Values.resources | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: policy, mountPath: /policy, readOnly: true}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: keys, secret: {secretName: {{ include "remit.keys" . | quote }}, defaultMode: 288}}
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: policy, configMap: {name: {{ .Release.Name }}-policy}}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
  annotations: {{ .Values.service.annotations | toJson }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "remit.labels" . | nindent 4 }}
  ports:
    - {name: api, port: 7400, targetPort: api}
    - {name: links, port: 7401, targetPort: links}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "remit.labels" . | nindent 6 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "remit.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "remit.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}, {port: links}, {port: metrics}]
    - ports: [{port: replicas}]
      from:
        - podSelector:
            matchLabels: {{- include "remit.labels" . | nindent 14 }}
