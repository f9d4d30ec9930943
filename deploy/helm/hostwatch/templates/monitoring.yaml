{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "hostwatch.labels" . | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* The Operator names a job after its Service. Naming this release keeps another from hiding its absence. */}}
  {{- $target := printf "job=%q, namespace=%q" (include "hostwatch.name" .) .Release.Namespace }}
  {{- .Files.Get "files/rules.yaml" | replace `job="hostwatch"` $target | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hostwatch.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostwatch.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  hostwatch.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
