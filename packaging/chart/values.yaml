# Remit's own image, which `make image` builds. Sandboxes get the runner from it too.
image:
  repository: remit
  tag: local
  pullSecrets: []

replicas: 3

# The name of a Secret whose key `url` is the PostgreSQL database's. It is required.
databaseSecret: ""

# The name of a Secret with audit.key, link.key, vault.key and admin.token. Without one the chart makes
# them, and keeps them through upgrades and an uninstall. That needs `helm install`, not `helm template`.
keysSecret: ""

# Where callers and devices reach the Service, such as https://remit.example.com.
publicUrl: ""

# Rego files, by name.
policy: {}

# More of the broker's settings, as in its configuration file. If the nodes or the API server have public
# addresses, list them as gate: {private: [203.0.113.0/24]}.
# Paused sessions and templates outlive a replica's pod only with disks: {bucket: https://s3.example.com/BUCKET}.
config: {}

sandboxes:
  # The default is the release's namespace, with "-sandboxes". Nothing else should run there.
  namespace: ""
  createNamespace: true
  defaultImage: ""
  runtimeClass: ""
  # These are in the sandboxes' namespace.
  pullSecrets: []
  # Limits of a ResourceQuota, such as {pods: 500}.
  quota: {}
  # Holds the broker to making only sealed pods. It needs the right to make a ValidatingAdmissionPolicy.
  admissionPolicy: true

service:
  type: ClusterIP
  annotations: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}

# It must be at least 10 seconds more than config.shutdownGrace.
terminationGracePeriodSeconds: 30

podAnnotations: {}
nodeSelector: {}
tolerations: []
# For the broker's container: TLS files, connectors' secret files, OTEL_ variables, the bucket's AWS_ variables.
env: []
volumes: []
volumeMounts: []
