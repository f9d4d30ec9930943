{{/* Helm limits a release's name to 53 characters, so this and a short suffix fit in 63. */}}
{{- define "hostwatch.name" -}}
{{- $name := ternary .Release.Name (printf "%s-hostwatch" .Release.Name) (contains "hostwatch" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "hostwatch.labels" -}}
app.kubernetes.io/name: hostwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hostwatch.metadata" -}}
name: {{ include "hostwatch.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "hostwatch.labels" . | nindent 2 }}
{{- end }}

{{- define "hostwatch.image" -}}
{{ required "set `image` to the one that you built from deploy/Dockerfile" .Values.image }}
{{- end }}

{{- define "hostwatch.config" -}}
{{ toYaml .Values.config }}
{{- end }}

{{/* Where a pod runs. `watch` and the agent have the same four values for that. */}}
{{- define "hostwatch.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hostwatch.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hostwatch.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}
