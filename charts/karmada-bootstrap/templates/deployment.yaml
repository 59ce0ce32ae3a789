{{- if ne .Values.mode "job" }}
{{- $host := .Values.controller.bindAddress }}
{{- if contains ":" $host }}
  {{- $host = printf "[%s]" $host }}
{{- end }}
{{- $args := list "controller" "--leader-elect" (printf "--health-probe-bind-address=%s:%v" $host .Values.controller.probePort) }}
{{- with .Values.controller.metricsPort }}
  {{- $args = append $args (printf "--metrics-bind-address=%s:%v" $host .) }}
{{- end }}
{{- if eq .Values.mode "operator" }}
  {{- $args = concat $args (list "--operator" (printf "--leader-elect-namespace=%s" .Release.Namespace)) }}
{{- end }}
{{- if (.Values.members).enabled }}
  {{- $args = append $args "--members" }}
{{- end }}
{{- range include "bootstrap.namespaces" . | fromJsonArray | compact }}
  {{- $args = append $args (printf "--watch-namespace=%s" .) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "bootstrap.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bootstrap.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "bootstrap.labels" . | nindent 6 }}
  template:
    {{- include "bootstrap.pod" (dict "root" . "args" $args) | nindent 4 }}
{{- end }}
