{{- $monitoring := .Values.monitoring | default dict }}
{{- if and (or $monitoring.podMonitor $monitoring.alerts) (or (eq .Values.mode "job") (not .Values.controller.metricsPort)) }}
  {{- fail "monitoring needs the mode controller or operator, and a controller.metricsPort" }}
{{- end }}
{{- $labels := merge (include "bootstrap.labels" . | fromYaml) ($monitoring.labels | default dict) }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "bootstrap.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "bootstrap.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "bootstrap.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
