apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: members.karmada-bootstrap.karmadabootstrap.github.com
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: karmada-bootstrap.karmadabootstrap.github.com
  scope: Namespaced
  names: {kind: Member, plural: members, singular: member}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Enrolled, type: string, jsonPath: '.status.conditions[?(@.type=="Enrolled")].status'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Image, type: string, priority: 1, jsonPath: .spec.agent.image}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A cluster that is kept enrolled in a Karmada control plane. Deleting a Member removes nothing.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: "!has(self.rejoin) || !self.rejoin || has(self.kubeconfigSecretRef)"
                  message: rejoin needs kubeconfigSecretRef
              properties:
                clusterName:
                  description: The cluster's name in Karmada. The default is the Member's name.
                  type: string
                  maxLength: 48
                controlPlane:
                  description: A Karmada resource in this namespace. The mode operator needs it, and the mode controller takes none.
                  type: string
                kubeconfigSecretRef:
                  description: >-
                    A Secret in this namespace with the kubeconfig of the cluster's admin, whose credentials are inline.
                    Without it, the Secret NAME-join-command holds a command to run on the cluster.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, minLength: 1}
                    key: {type: string, description: 'The default is "value", as Cluster API writes it.'}
                endpoint:
                  description: The address at which this cluster reaches the control plane, in place of the published one.
                  type: string
                rejoin:
                  description: Lets this cluster take the name from one that is not Ready, as after a rebuild. It never undoes a removal.
                  type: boolean
                agent:
                  description: A field that is left out keeps the agent's value, and an empty list empties it.
                  type: object
                  properties:
                    image: {type: string, description: karmada-agent of the control plane's version. A new member needs it.}
                    namespace: {type: string, description: Holds the agent on the member. The default is karmada-system.}
                    imagePullSecrets: {type: array, items: {type: string}, description: Names of Secrets in that namespace.}
                    extraArgs: {type: array, items: {type: string}, description: 'More flags for karmada-agent, each as --name=value.'}
                    provider: {type: string}
                    region: {type: string}
                    zones: {type: array, items: {type: string}}
                    apiEndpoint: {type: string, description: Where the control plane reaches the member. The default is the kubeconfig's server.}
                    apiProxy: {type: string, description: A proxy from the control plane to the member.}
                    proxyURL: {type: string, description: A proxy from the member to the control plane.}
                    resources:
                      type: object
                      properties:
                        requests: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                        limits: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                    tolerations:
                      type: array
                      items:
                        type: object
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          value: {type: string}
                          effect: {type: string}
                          tolerationSeconds: {type: integer, format: int64}
            status:
              type: object
              properties:
                conditions:
                  description: Enrolled is true once the agent is as declared. Ready is true while its Cluster is Ready, too.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
