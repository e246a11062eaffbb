{{- range $component := list "ingest" "monitor" "replicate" }}
{{- $own := get $.Values $component }}
{{- $ingest := eq $component "ingest" }}
{{- if or $ingest $own.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "lakefeed.name" $ }}-{{ $component }}
  labels: {{- include "lakefeed.labels" $ | nindent 4 }}
spec:
  replicas: {{ ternary $own.replicas 1 $ingest }}
  strategy:
    # Only consumers share their work. Two monitors would send each alert twice.
    type: {{ ternary "RollingUpdate" "Recreate" $ingest }}
  selector:
    matchLabels:
      {{- include "lakefeed.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    {{- include "lakefeed.pod" (dict "root" $ "component" $component "args" (list $component) "serves" true "restartPolicy" "Always") | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lakefeed.name" $ }}-{{ $component }}
  labels: {{- include "lakefeed.labels" $ | nindent 4 }}
spec:
  # The status of a pod that is not ready is the one most wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "lakefeed.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  ports:
    - {name: http, port: 9090, targetPort: http}
{{- end }}
{{- end }}
