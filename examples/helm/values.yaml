# Build the image from the Dockerfile at the root of this repository.
image:
  registry: ""
  repository: karmada-bootstrap
  tag: latest
  pullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []

# The Secret that holds the Karmada admin's kubeconfig. These defaults fit
# Karmada's chart; karmada-operator's is <name>-admin-config, key karmada.config.
kubeconfig:
  secretName: karmada-kubeconfig
  key: kubeconfig

# The address at which members reach the API server. If empty, a published one
# is kept, or else the kubeconfig's is used.
endpoint: ""
# wildcard, confined or none. If empty, the recorded mode is kept.
generator: ""
# How long to wait for an API server that is still starting.
wait: 4m
extraArgs: []

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
