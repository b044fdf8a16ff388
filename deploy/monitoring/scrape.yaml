# Prometheus logs in with this account's token, which may read /metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: streamer-metrics
  namespace: streamer
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: streamer-metrics-token
  namespace: streamer
  annotations:
    kubernetes.io/service-account.name: streamer-metrics
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: streamer-metrics
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: streamer-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: streamer-metrics}
subjects:
  - {kind: ServiceAccount, name: streamer-metrics, namespace: streamer}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamer
  namespace: streamer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamer
  podMetricsEndpoints:
    - port: http
      interval: 15s
      # `node` is the PTP node, never the one that streamer runs on.
      honorLabels: true
      authorization:
        credentials: {name: streamer-metrics-token, key: token}
