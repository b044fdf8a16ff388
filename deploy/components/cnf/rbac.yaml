# What the cnf module needs beyond the base, which already lets streamer watch pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-cnf
rules:
  # The SDEWAN chart's names. Add those that your pods' labels name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sdewan-safe-pass, cnf-default-cert]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [cnfstatuses.batch.sdewan.akraino.org]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: streamer-cnf
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: streamer-cnf}
subjects:
  - {kind: ServiceAccount, name: streamer, namespace: streamer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: streamer-cnf
  namespace: sdewan-system
rules:
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses]
    verbs: [get, list, watch, create]
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: streamer-cnf
  namespace: sdewan-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: streamer-cnf}
subjects:
  - {kind: ServiceAccount, name: streamer, namespace: streamer}
