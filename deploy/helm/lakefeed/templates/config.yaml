{{- $config := required "Give the config: --set-file config=lakefeed.yaml" .Values.config | fromYaml }}
{{- if $config.Error }}
{{- fail "The config is not valid YAML. `lakefeed check` shows where." }}
{{- end }}
{{- $lake := toString $config.lake }}
{{- if .Values.lakeClaim }}
{{- if not (hasPrefix "/" $lake) }}
{{- fail "With lakeClaim, the config's `lake` must be an absolute path, such as /lake." }}
{{- end }}
{{- else if or (hasPrefix "file://" $lake) (not (or (contains "://" $lake) (hasPrefix "${" $lake))) }}
{{- fail "A lake in a pod's own folder would go with the pod. Set the config's `lake` to a bucket's URL, or set lakeClaim." }}
{{- end }}
{{- if not .Values.monitor.enabled }}
{{- range $name, $table := $config.tables }}
{{- $heal := dig "heal" (dig "heal" false ($config.defaults | default dict)) ($table | default dict) }}
{{- if eq (toString $heal) "true" }}
{{- fail (printf "The table %s has `heal: true`, and it is the monitor that heals. Set monitor.enabled=true, or remove `heal`." $name) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lakefeed.name" . }}
  labels: {{- include "lakefeed.labels" . | nindent 4 }}
data: {{- merge (dict "lakefeed.yaml" .Values.config) .Values.files | toYaml | nindent 2 }}
{{- with .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "lakefeed.name" $ }}
  labels: {{- include "lakefeed.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "lakefeed.name" . }}
  labels: {{- include "lakefeed.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
