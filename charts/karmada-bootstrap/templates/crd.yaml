{{- /* The CRD is no part of crds/, which Helm would install for every release and never upgrade. */}}
{{- if and (.Values.members).enabled (ne (toString .Values.members.installCRD) "false") }}
{{ .Files.Get "files/members.yaml" }}
{{- end }}
