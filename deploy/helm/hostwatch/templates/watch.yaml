{{- if eq (empty .Values.projects) (empty .Values.subscription) }}
{{- fail "set either `projects` or `subscription`" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
  {{- with .Values.googleServiceAccount }}
  annotations:
    iam.gke.io/gcp-service-account: {{ quote . }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
data:
  hostwatch.yaml: |
    {{- include "hostwatch.config" . | nindent 4 }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
  annotations:
    # The volume holds the open alerts and the history, so it outlives the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.storage.size }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "hostwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: watch
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hostwatch.metadata" . | nindent 2 }}
spec:
  # Only one `watch` can use the folder, so the old pod goes before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  # A first start without its roles exits within seconds, and the rollout should fail with it.
  minReadySeconds: 30
  selector:
    matchLabels:
      {{- include "hostwatch.labels" . | nindent 6 }}
      app.kubernetes.io/component: watch
  template:
    metadata:
      labels:
        {{- include "hostwatch.labels" . | nindent 8 }}
        app.kubernetes.io/component: watch
      annotations:
        # Some keys of the config are read only at the start.
        checksum/config: {{ include "hostwatch.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "hostwatch.name" . }}
      automountServiceAccountToken: false
      # A Service named hostwatch would otherwise set variables that start with HOSTWATCH_.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "hostwatch.placement" .Values | trim | nindent 6 }}
      securityContext:
        {{- include "hostwatch.podSecurity" . | nindent 8 }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: watch
          image: {{ include "hostwatch.image" . | quote }}
          command: [hostwatch]
          args:
            - watch
            - --config=/config/hostwatch.yaml
            - --out=/data
            - --listen=0.0.0.0:{{ .Values.port }}
            {{- range .Values.projects }}
            - {{ printf "--project=%s" . | quote }}
            {{- end }}
            {{- with .Values.subscription }}
            - {{ printf "--subscription=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          {{- with .Values.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          # No probe uses /healthz. It fails while Google cannot be read, which is when `watch` must stay up
          # to send its watchdog alert, and stay in the Service so that Prometheus sees why.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- include "hostwatch.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "hostwatch.name" . }}}
        - name: data
          persistentVolumeClaim: {claimName: {{ include "hostwatch.name" . }}}
        - name: tmp
          emptyDir: {}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
