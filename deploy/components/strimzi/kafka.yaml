apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: streamer
  namespace: streamer
spec:
  kafka:
    listeners:
      - name: tls
        port: 9093
        type: internal
        tls: true
        authentication: {type: scram-sha-512}
    authorization: {type: simple}
    config:
      auto.create.topics.enable: false
      min.insync.replicas: 2
      offsets.topic.replication.factor: 3
      transaction.state.log.replication.factor: 3
      transaction.state.log.min.isr: 2
  # No topic operator: streamer makes its topics.
  entityOperator:
    userOperator: {}
    template:
      userOperatorContainer:
        securityContext:
          allowPrivilegeEscalation: false
          runAsNonRoot: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  namespace: streamer
  labels:
    strimzi.io/cluster: streamer
spec:
  replicas: 3
  roles: [broker, controller]
  storage: {type: persistent-claim, size: 20Gi, deleteClaim: false}
  resources:
    requests: {cpu: 200m, memory: 1Gi}
    limits: {memory: 1Gi}
  template:
    # The namespace enforces the restricted Pod Security level.
    kafkaContainer:
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
