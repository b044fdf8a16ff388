# Roles for callers of the HTTP port. Bind them in the namespace streamer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-viewer
rules:
  - apiGroups: [streamer.dev]
    resources: [conditions]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-subscriber
rules:
  - apiGroups: [streamer.dev]
    resources: [conditions]
    verbs: [get]
  - apiGroups: [streamer.dev]
    resources: [subscriptions]
    verbs: [create, get, list, delete, deletecollection]
