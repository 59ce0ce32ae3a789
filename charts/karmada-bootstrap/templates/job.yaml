{{- if eq .Values.mode "job" }}
{{- $name := printf "%s-init" (.Release.Name | trunc 58 | trimSuffix "-") }}
{{- $pod := include "bootstrap.pod" (dict "root" . "args" (list "init" (printf "--wait=%v" .Values.wait))) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bootstrap.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    # A failed Job stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- $pod | nindent 4 }}
---
# Argo CD compares no hooks. This changes whenever the Job does, so that a sync is due and runs it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bootstrap.labels" . | nindent 4 }}
data:
  job: {{ sha256sum $pod | quote }}
{{- end }}
