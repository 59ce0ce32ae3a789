apiVersion: v1
kind: ConfigMap
metadata: {name: "cluster-info", namespace: kube-public}
data: {kubeconfig: "$KUBECONFIG"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "system:karmada:bootstrap-signer-clusterinfo", namespace: kube-public}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get], resourceNames: [cluster-info]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "system:karmada:bootstrap-signer-clusterinfo", namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:karmada:bootstrap-signer-clusterinfo"}
subjects: [{kind: User, name: "system:anonymous"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:karmada:agent-bootstrap"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper"}
subjects: [{kind: Group, name: "system:bootstrappers:karmada:default-cluster-token"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:karmada:certificatesigningrequest:autoapprover"}
rules:
- {apiGroups: ["certificates.k8s.io"], resources: [certificatesigningrequests/clusteragent], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:karmada:agent-autoapprove-bootstrap"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:karmada:certificatesigningrequest:autoapprover"}
subjects: [{kind: Group, name: "system:bootstrappers:karmada:default-cluster-token"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:karmada:certificatesigningrequest:selfautoapprover"}
rules:
- {apiGroups: ["certificates.k8s.io"], resources: [certificatesigningrequests/selfclusteragent], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:karmada:agent-autoapprove-certificate-rotation"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:karmada:certificatesigningrequest:selfautoapprover"}
subjects: [{kind: Group, name: "system:karmada:agents"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:karmada:agent-rbac-generator"}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:karmada:agent-rbac-generator"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:karmada:agent-rbac-generator"}
subjects: [{kind: User, name: "system:karmada:agent:rbac-generator"}]
