apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: streamer
  namespace: streamer
  labels:
    strimzi.io/cluster: streamer
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: streamer., patternType: prefix}
        operations: [Create, Read, Write, DescribeConfigs]
      - resource: {type: group, name: streamer., patternType: prefix}
        operations: [Read]
      - resource: {type: transactionalId, name: streamer., patternType: prefix}
        operations: [Write]
