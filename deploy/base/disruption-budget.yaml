apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamer
  namespace: streamer
spec:
  maxUnavailable: 1
  # A Kafka outage must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: streamer
