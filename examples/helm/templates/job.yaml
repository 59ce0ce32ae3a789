apiVersion: batch/v1
kind: Job
metadata:
  name: {{ printf "%s-init" (.Release.Name | trunc 58 | trimSuffix "-") | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: {{ .Chart.Name | quote }}
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    # A failed Job stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      # The Job talks to Karmada alone, and gets no credentials for the host cluster.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | toString | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: init
          {{- $image := printf "%s:%s" .Values.image.repository (toString .Values.image.tag) }}
          image: {{ list (trimSuffix "/" .Values.image.registry) $image | compact | join "/" | toJson }}
          imagePullPolicy: {{ .Values.image.pullPolicy | toJson }}
          args:
            - init
            - --kubeconfig=/etc/karmada/kubeconfig
            - {{ printf "--wait=%v" .Values.wait | toJson }}
            {{- with .Values.endpoint }}
            - {{ printf "--endpoint=%v" . | toJson }}
            {{- end }}
            {{- with .Values.generator }}
            - {{ printf "--generator=%v" . | toJson }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | toString | toJson }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ .Values.resources | toJson }}
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/karmada, readOnly: true}
      volumes:
        - name: kubeconfig
          secret:
            secretName: {{ required "kubeconfig.secretName is required" .Values.kubeconfig.secretName | toString | toJson }}
            defaultMode: 0440
            items:
              - {key: {{ .Values.kubeconfig.key | toString | toJson }}, path: kubeconfig}
