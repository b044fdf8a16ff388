apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-channels
rules:
  - apiGroups: [elemental.cattle.io]
    resources: [managedosversionchannels, seedimages]
    verbs: [get, list, watch]
  - apiGroups: [elemental.cattle.io]
    resources: [managedosversionchannels/status, seedimages/status]
    verbs: [patch]
  # Which status fields the installed CRDs keep.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - managedosversionchannels.elemental.cattle.io
      - seedimages.elemental.cattle.io
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: streamer-channels
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: streamer-channels}
subjects:
  - {kind: ServiceAccount, name: streamer, namespace: streamer}
---
# Whoever creates pods in a namespace can use its Secrets, so bind this one namespace at a time.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-channels-work
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [elemental.cattle.io]
    resources: [managedosversions]
    verbs: [list, create, update, delete]
  # To reset spec.retriggerBuild.
  - apiGroups: [elemental.cattle.io]
    resources: [seedimages]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: streamer-channels-work
  namespace: fleet-default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: streamer-channels-work}
subjects:
  - {kind: ServiceAccount, name: streamer, namespace: streamer}
