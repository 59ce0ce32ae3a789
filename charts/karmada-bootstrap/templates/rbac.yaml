{{/* A role and its binding. With no .namespace they are cluster-wide. */}}
{{- define "bootstrap.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $isBinding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $isBinding }}Binding{{ end }}
metadata:
  name: {{ $.name | quote }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "bootstrap.labels" $.root | nindent 4 }}
{{- if $isBinding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "bootstrap.name" $.root | quote }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- else }}
rules:
  {{- include $.rules $.root | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* A test holds these two to controller.Permissions. */}}
{{- define "bootstrap.hostRules" -}}
{{- $members := (.Values.members).enabled }}
{{- if eq .Values.mode "operator" }}
- {apiGroups: [operator.karmada.io], resources: [karmadas], verbs: [list, watch]}
{{- end }}
{{- if $members }}
- {apiGroups: [karmada-bootstrap.karmadabootstrap.github.com], resources: [members], verbs: [get, watch]}
- {apiGroups: [karmada-bootstrap.karmadabootstrap.github.com], resources: [members/status], verbs: [patch]}
{{- end }}
- {apiGroups: [""], resources: [secrets], verbs: [get, watch{{ if or $members .Values.operator.registerCommands }}, create, update, delete{{ end }}]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "bootstrap.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [karmada-bootstrap-operator], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- $namespaces := include "bootstrap.namespaces" . | fromJsonArray }}
{{- if $namespaces }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "bootstrap.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "bootstrap.labels" . | nindent 4 }}
{{- /* Releases of one name in two namespaces must not share a role. */}}
{{- $name := printf "karmada-bootstrap:%s:%s" .Release.Namespace .Release.Name }}
{{- if eq .Values.mode "operator" }}
{{- include "bootstrap.grant" (dict "root" . "name" (printf "%s:lease" $name) "namespace" .Release.Namespace "rules" "bootstrap.leaseRules") }}
{{- end }}
{{- range $namespaces }}
{{- include "bootstrap.grant" (dict "root" $ "name" $name "namespace" . "rules" "bootstrap.hostRules") }}
{{- end }}
{{- end }}
