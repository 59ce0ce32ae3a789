{{/* The name of the Deployment and its ServiceAccount. */}}
{{- define "bootstrap.name" -}}
{{ printf "%s-controller" (.Release.Name | trunc 52 | trimSuffix "-") }}
{{- end }}

{{- define "bootstrap.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bootstrap.image" -}}
{{- $registry := (.Values.global).imageRegistry | default .Values.image.registry | trimSuffix "/" }}
{{- $version := ternary (printf "@%s" .Values.image.digest) (printf ":%s" (include "bootstrap.text" .Values.image.tag)) (not (empty .Values.image.digest)) }}
{{- list $registry (printf "%s%s" .Values.image.repository $version) | compact | join "/" }}
{{- end }}

{{/* A value as text. toString would print the tag 20260101 as 2.0260101e+07. */}}
{{- define "bootstrap.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* The namespaces of the host cluster that the controller serves, as JSON. "" is all of them. */}}
{{- define "bootstrap.namespaces" -}}
{{- if eq .Values.mode "operator" }}
  {{- if (.Values.members).namespaces }}
    {{- fail "members.namespaces does not apply to mode operator: set operator.namespaces" }}
  {{- end }}
  {{- .Values.operator.namespaces | default (list "") | toJson }}
{{- else if (.Values.members).enabled }}
  {{- .Values.members.namespaces | default (list .Release.Namespace) | toJson }}
{{- else }}
  {{- list | toJson }}
{{- end }}
{{- end }}

{{/* The pod of the Job or of the Deployment. It takes the root as .root, and its first arguments as .args. */}}
{{- define "bootstrap.pod" -}}
{{- $values := .root.Values }}
{{- $isJob := eq $values.mode "job" }}
{{- $isOperator := eq $values.mode "operator" }}
{{- $usesHost := or $isOperator (not (not ($values.members).enabled)) }}
{{- if and $isJob $usesHost }}
  {{- fail "members.enabled needs the mode controller or operator" }}
{{- end }}
{{- $args := .args }}
{{- if and (not $isOperator) $values.kubeconfig.key }}
  {{- $args = append $args "--kubeconfig=/etc/karmada/kubeconfig" }}
{{- end }}
{{- with $values.endpoint }}
  {{- if $isOperator }}
    {{- fail "endpoint does not apply to mode operator: give each Karmada the annotation karmada-bootstrap/endpoint" }}
  {{- end }}
  {{- $args = append $args (printf "--endpoint=%s" .) }}
{{- end }}
{{- with $values.generator }}
  {{- $args = append $args (printf "--generator=%s" .) }}
{{- end }}
{{- with $values.tokenApprover }}
  {{- $args = append $args (printf "--token-approver=%s" .) }}
{{- end }}
{{- if has (toString $values.restrictAgents) (list "true" "false") }}
  {{- $args = append $args (printf "--restrict-agents=%v" $values.restrictAgents) }}
{{- end -}}
metadata:
  labels: {{ merge (include "bootstrap.labels" .root | fromYaml) ($values.podLabels | default dict) | toJson }}
  {{- with $values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if $isJob }}
  restartPolicy: Never
  {{- end }}
  {{- if $usesHost }}
  serviceAccountName: {{ include "bootstrap.name" .root | quote }}
  {{- end }}
  {{- /* A pod that talks to Karmada alone gets no credentials for the host cluster. */}}
  automountServiceAccountToken: {{ $usesHost }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  {{- with concat ($values.imagePullSecrets | default list) (($values.global).imagePullSecrets | default list) | uniq }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ include "bootstrap.text" . | toJson }}
    {{- end }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: {{ first $args }}
      image: {{ include "bootstrap.image" .root | toJson }}
      imagePullPolicy: {{ $values.image.pullPolicy | toJson }}
      args:
        {{- range concat $args ($values.extraArgs | default list) }}
        - {{ include "bootstrap.text" . | toJson }}
        {{- end }}
      {{- if and (not $isOperator) (not $values.kubeconfig.key) }}
      env:
        {{- /* A file of this list that does not exist is skipped. */}}
        - {name: KUBECONFIG, value: "/etc/karmada/karmada.config:/etc/karmada/kubeconfig"}
      {{- end }}
      {{- if not $isJob }}
      ports:
        - {name: probes, containerPort: {{ $values.controller.probePort }}}
        {{- with $values.controller.metricsPort }}
        - {name: metrics, containerPort: {{ . }}}
        {{- end }}
      livenessProbe:
        httpGet: {path: /healthz, port: probes}
      readinessProbe:
        httpGet: {path: /readyz, port: probes}
      {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources: {{ $values.resources | toJson }}
      volumeMounts:
        {{- if not $isOperator }}
        - {name: kubeconfig, mountPath: /etc/karmada, readOnly: true}
        {{- end }}
        - {name: tmp, mountPath: /tmp}
  volumes:
    {{- if not $isOperator }}
    - name: kubeconfig
      secret:
        secretName: {{ required "kubeconfig.secretName is required" $values.kubeconfig.secretName | include "bootstrap.text" | toJson }}
        defaultMode: 0440
        {{- with $values.kubeconfig.key }}
        items:
          - {key: {{ include "bootstrap.text" . | toJson }}, path: kubeconfig}
        {{- end }}
    {{- end }}
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end }}
