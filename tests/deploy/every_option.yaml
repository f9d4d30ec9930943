image: us-docker.pkg.dev/shop-ops/tools/hostwatch:1
imagePullSecrets: [{name: registry}]
subscription: projects/shop-ops/subscriptions/hostwatch
extraArgs: [--dataset=shop-ops.hostwatch]
config:
  receivers:
    pager: {pagerduty: {routing_key: "env:PD_KEY"}}
  groups: [{by: cluster, critical_at: 2}]
  silences: [{match: {name: "load-test-*"}, until: 2027-01-05T00:00:00Z, reason: "load test: {{ not Helm's }}"}]
secretName: hostwatch-keys
env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]
googleServiceAccount: hostwatch@shop-ops.iam.gserviceaccount.com
storage: {className: premium-rwo, size: 20Gi}
nodeSelector: {cloud.google.com/gke-nodepool: system}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: DoesNotExist}]
tolerations: [{key: dedicated, operator: Exists}]
priorityClassName: monitoring
podAnnotations: {prometheus.io/scrape: "true"}
volumes: [{name: wording, configMap: {name: wording}}]
volumeMounts: [{name: wording, mountPath: /wording}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
agent:
  enabled: true
  nodeSelector: {cloud.google.com/gke-nodepool: a3}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: cloud.google.com/gke-spot, operator: DoesNotExist}]
  priorityClassName: monitoring
  args: [--report, --on-notice, touch /checkpoints/save-now, --notice-lead, 900]
  image: us-docker.pkg.dev/shop-ops/tools/hooks:1
  serviceAccountName: drainer
  env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
  volumes: [{name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}]
  volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
