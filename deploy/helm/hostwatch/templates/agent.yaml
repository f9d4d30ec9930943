{{- $agent := .Values.agent }}
{{- if $agent.enabled }}
{{- if not (or $agent.nodeSelector $agent.affinity) }}
{{- fail "set `agent.nodeSelector` or `agent.affinity`: the agent delays every live migration of its node by a minute" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "hostwatch.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostwatch.labels" . | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "hostwatch.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        {{- include "hostwatch.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
    spec:
      # With Workload Identity, other pods get GKE's metadata server, which lacks the maintenance keys.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      serviceAccountName: {{ $agent.serviceAccountName | default "default" | quote }}
      automountServiceAccountToken: {{ not (empty $agent.serviceAccountName) }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "hostwatch.placement" $agent | trim | nindent 6 }}
      securityContext:
        {{- include "hostwatch.podSecurity" . | nindent 8 }}
      containers:
        - name: agent
          image: {{ $agent.image | default (include "hostwatch.image" .) | quote }}
          command: [hostwatch-agent]
          # Kubernetes expands $(NAME) and $$ in arguments. Doubling each $ leaves them to the hook's shell.
          args:
            {{- range $agent.args }}
            - {{ toString . | replace "$" "$$" | quote }}
            {{- end }}
          env: {{ toJson $agent.env }}
          resources: {{ toJson $agent.resources }}
          securityContext:
            {{- include "hostwatch.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $agent.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- range $agent.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
