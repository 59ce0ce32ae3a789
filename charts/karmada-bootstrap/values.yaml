# controller: keep one control plane right, and approve its invitations and plain tokens.
# operator:   do that for every Karmada resource of karmada-operator on this cluster.
# job:        run `init` once after each install and upgrade, on one control plane.
mode: controller

# No image is published. Build one with `make image`, and push it.
image:
  registry: ""
  repository: karmada-bootstrap
  tag: latest
  # sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []
# As in Karmada's chart. This registry takes the place of image.registry.
global:
  imageRegistry: ""
  imagePullSecrets: []

# The Secret, in the release's namespace, that holds the Karmada admin's kubeconfig. Not for operator.
#   Karmada's chart:   <release>-kubeconfig
#   karmada-operator:  <name>-admin-config if the name contains "karmada", else <name>-karmada-admin-config
#   karmadactl init:   karmada-controller-manager-config; in 1.12, kubeconfig
kubeconfig:
  secretName: karmada-kubeconfig
  # If empty, karmada.config or kubeconfig, whichever the Secret has.
  key: ""

# The address at which members reach the API server. If empty, a published one is
# kept, or else the kubeconfig's is used. For operator, annotate each Karmada instead.
endpoint: ""
# Each of these three, if empty, keeps what the control plane has recorded, or else its default.
# confined, the default; none, for invitations only; or wildcard, with which any plain token can become an admin.
generator: ""
# Who approves plain tokens: controller, which denies a name that is taken and is the default
# wherever it runs; or karmada, with which any plain token can claim any member's name.
tokenApprover: ""
# true, the default, holds each agent to its own Leases, Secrets and events.
restrictAgents: ""
# How long the Job waits for a control plane that is still starting.
wait: 4m
# More flags for `init`, or for `controller`.
extraArgs: []

# For controller and operator.
controller:
  replicas: 1
  # The address that both ports listen on. If empty, all of the pod's.
  bindAddress: ""
  probePort: 8081
  # 0 serves no metrics.
  metricsPort: 8080

operator:
  # If set, the only namespaces that are served, and in which Secrets can be read.
  namespaces: []
  # false takes away the right to write Secrets, which only the register command needs.
  registerCommands: true

# For controller and operator: keep the clusters that Member resources declare enrolled.
members:
  # This gives the pod rights on the host cluster: to read Members and Secrets, and to write a join command.
  enabled: false
  # For controller, the namespaces whose Members are served. Whoever can write a Member there is an
  # admin of the fleet. The default is the release's namespace. For operator, see operator.namespaces.
  namespaces: []
  # false is for a second release on one host cluster. Uninstalling keeps the CRD and the Members.
  installCRD: true

# For controller and operator. Both need the Prometheus operator's CRDs.
monitoring:
  podMonitor: false
  alerts: false
  # Put on both, for the selectors of your Prometheus.
  labels: {}

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
