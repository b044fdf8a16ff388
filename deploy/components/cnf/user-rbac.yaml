# Roles for people, under the names that SDEWAN uses. Neither may write a status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cnfstatus-viewer-role
rules:
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses]
    verbs: [get, list, watch]
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses/status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cnfstatus-editor-role
rules:
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [batch.sdewan.akraino.org]
    resources: [cnfstatuses/status]
    verbs: [get]
