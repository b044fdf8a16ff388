apiVersion: v1
kind: Service
metadata:
  name: streamer
  namespace: streamer
spec:
  # While Kafka is down no replica is ready, and that is when the page and the metrics must say so.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamer
  ports:
    - {name: http, port: 8080, targetPort: http}
