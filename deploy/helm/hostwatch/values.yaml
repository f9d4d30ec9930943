# The image that you built from deploy/Dockerfile, with its tag or digest. Required.
image: ""
imagePullSecrets: []

# Set one source: the projects whose logs to poll, or projects/PROJECT/subscriptions/NAME.
projects: []
subscription: ""
# More flags for `watch`, such as --dataset=PROJECT.DATASET.
extraArgs: []

# The contents of hostwatch.yaml.
config: {}
# An existing Secret. The config reads its keys as env:KEY.
secretName: ""
env: []

# For Workload Identity, grant the roles to the Kubernetes service account itself, or name an IAM one here.
googleServiceAccount: ""

storage:
  # It must be a block volume: SQLite is not safe on Filestore or a mounted bucket. Empty means the default class.
  className: ""
  size: 10Gi

# With 2,000 VMs, `watch` idles at 0.3% of a core and 105 MB, and each further VM adds about 1.3 kB.
# There is no CPU limit, since a storm uses a whole core. The memory limit leaves room for `kubectl exec`.
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {memory: 1Gi}

# Keep the pod off the nodes that it watches.
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
# For your own templates, an inventory, or file: secrets.
volumes: []
volumeMounts: []

port: 9464

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

agent:
  enabled: false
  # Which nodes get it. One of the two is required.
  nodeSelector: {}
  affinity: {}
  # GPU nodes are tainted, and get more taints when maintenance is near.
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  # The agent's flags, such as [--report, --on-notice, touch /checkpoints/save-now].
  args: []
  # Defaults to `image`. Build on that one if a hook needs more than a shell and Python.
  image: ""
  # An existing service account, for a hook that calls the Kubernetes API.
  serviceAccountName: ""
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 256Mi}
