{{- $config := fromYaml .Values.config }}
{{- $zone := .Values.merge.timeZone | default $config.timezone | default "UTC" }}
{{- $at := ($config.merge | default dict).at | default "00:15" | toString }}
{{- if or (contains "${" $zone) (and (contains "${" $at) (not .Values.merge.schedule)) }}
{{- fail "The config takes `timezone` or `merge.at` from a variable. Set the values merge.timeZone and merge.schedule." }}
{{- end }}
{{- $time := split ":" $at }}
{{- $nightly := printf "%d %d * * *" (atoi ($time._1 | default "0")) (atoi $time._0) }}
{{- $commands := dict "compact" (list "compact") "merge" (list "merge" "--date" "yesterday" "--wait" .Values.merge.wait) }}
{{- range $component, $args := $commands }}
{{- $own := get $.Values $component }}
{{- if $own.enabled }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "lakefeed.name" $ }}-{{ $component }}
  labels: {{- include "lakefeed.labels" $ | nindent 4 }}
spec:
  schedule: {{ $own.schedule | default $nightly | quote }}
  timeZone: {{ quote $zone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        {{- include "lakefeed.pod" (dict "root" $ "component" $component "args" $args "serves" false "restartPolicy" "Never") | nindent 8 }}
{{- end }}
{{- end }}
