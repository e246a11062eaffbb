{{/* Short enough for a CronJob, whose name may have 52 characters. */}}
{{- define "lakefeed.name" -}}
{{- contains "lakefeed" .Release.Name | ternary .Release.Name (printf "%s-lakefeed" .Release.Name) | trunc 42 | trimSuffix "-" -}}
{{- end -}}

{{- define "lakefeed.selector" -}}
app.kubernetes.io/name: lakefeed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "lakefeed.labels" -}}
{{ include "lakefeed.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A pod's template. Takes `root`, `component`, `args`, `restartPolicy`, and `serves` if it has --listen. */}}
{{- define "lakefeed.pod" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $own := get $values .component -}}
{{- $name := include "lakefeed.name" $root -}}
metadata:
  labels:
    {{- $labels := set (include "lakefeed.labels" $root | fromYaml) "app.kubernetes.io/component" .component }}
    {{- range $key, $value := merge $labels $values.podLabels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  annotations:
    # Replaces the pods when what they read at their start changes.
    checksum/config: {{ list $values.config $values.files $values.secrets | toJson | sha256sum | quote }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  restartPolicy: {{ .restartPolicy }}
  serviceAccountName: {{ $values.serviceAccount.name | default $name | quote }}
  # A cloud's workload identity brings a token of its own.
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- with $own.terminationGracePeriodSeconds }}
  terminationGracePeriodSeconds: {{ . }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: {{ .component }}
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ .serves | ternary (list "--listen" "0.0.0.0:9090") list | concat .args | toJson }}
      env:
        {{- $defaults := dict "LAKEFEED_CONFIG" "/etc/lakefeed/lakefeed.yaml" "LAKEFEED_LOG_FORMAT" "json" }}
        {{- range $key, $value := mergeOverwrite $defaults $values.env }}
        - {name: {{ quote $key }}, value: {{ quote $value }}}
        {{- end }}
      {{- with concat $values.existingSecrets (empty $values.secrets | ternary list (list $name)) }}
      envFrom:
        {{- range . }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      {{- end }}
      {{- if .serves }}
      ports:
        - {name: http, containerPort: 9090}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 30
        timeoutSeconds: 10
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        timeoutSeconds: 10
      {{- end }}
      resources: {{ toJson $own.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/lakefeed, readOnly: true}
        - {name: spill, mountPath: /tmp}
        {{- if $values.lakeClaim }}
        - {name: lake, mountPath: {{ (fromYaml $values.config).lake | quote }}}
        {{- end }}
        {{- range $index, $secret := $values.mountedSecrets }}
        - {name: secret-{{ $index }}, mountPath: {{ printf "/secrets/%s" $secret | quote }}, readOnly: true}
        {{- end }}
        {{- range $values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ quote $name }}}}
    - {name: spill, emptyDir: {}}
    {{- with $values.lakeClaim }}
    - {name: lake, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- end }}
    {{- range $index, $secret := $values.mountedSecrets }}
    # Mode 0440: PostgreSQL's client refuses a key that others may read.
    - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
    {{- end }}
    {{- range $values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}
