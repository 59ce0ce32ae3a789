apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:karmada:$C:agent"}
rules:
- {apiGroups: ["cluster.karmada.io"], resources: [clusters], verbs: [get, delete], resourceNames: ["$C"]}
- {apiGroups: ["cluster.karmada.io"], resources: [clusters], verbs: [create, list, watch]}
- {apiGroups: ["cluster.karmada.io"], resources: [clusters/status], verbs: [update], resourceNames: ["$C"]}
- {apiGroups: ["config.karmada.io"], resources: [resourceinterpreterwebhookconfigurations, resourceinterpretercustomizations], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get, create, update]}
- {apiGroups: ["certificates.k8s.io"], resources: [certificatesigningrequests], verbs: [get, create]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [patch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:karmada:$C:agent"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:karmada:$C:agent"}
subjects: [{kind: User, name: "system:karmada:agent:$C"}]
---
apiVersion: v1
kind: Namespace
metadata: {name: karmada-cluster, labels: {karmada.io/system: "true"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "system:karmada:$C:agent-secret", namespace: karmada-cluster}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [get, patch], resourceNames: ["$C", "$C-impersonator"]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: v1
kind: Namespace
metadata: {name: karmada-es-$C, labels: {karmada.io/system: "true"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "system:karmada:$C:agent-work", namespace: karmada-es-$C}
rules:
- {apiGroups: ["work.karmada.io"], resources: [works], verbs: [get, create, list, watch, update, delete]}
- {apiGroups: ["work.karmada.io"], resources: [works/status], verbs: [patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "system:karmada:$C:agent-secret", namespace: karmada-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:karmada:$C:agent-secret"}
subjects: [{kind: User, name: "system:karmada:agent:$C"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "system:karmada:$C:agent-work", namespace: karmada-es-$C}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:karmada:$C:agent-work"}
subjects: [{kind: User, name: "system:karmada:agent:$C"}]
