# `docker compose up` plays the demo's story; watch it at http://localhost:8080.
# docker-compose.cluster.yml points streamer at a cluster of your own.
name: streamer-demo

services:
  kafka:
    image: apache/kafka:4.1.1
    environment:
      CLUSTER_ID: c3RyZWFtZXItY29tcG9zZQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data/topics
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
    # Each start has a new cluster, and streamer refuses the topics of another.
    tmpfs: ["/var/lib/kafka/data:mode=1777"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/localhost/19092"]
      interval: 3s
      retries: 40
    attach: false

  # A real etcd, kube-apiserver and kube-controller-manager, and stand-ins for nodes.
  # They listen on loopback only, so the services below join this one's network.
  kubernetes:
    image: streamer-demo:0.1.0
    build: {context: ., target: demo}
    pull_policy: build
    command: [cluster, --dir, /stack]
    init: true
    volumes: ["stack:/stack"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, /stack/servers/bin/kubectl, --kubeconfig, /stack/streamer.kubeconfig, get, --raw, /readyz]
      interval: 3s
      retries: 40

  streamer:
    image: streamer:0.1.0
    build: {context: ., target: streamer}
    pull_policy: build
    command: [run, --listen, "0.0.0.0:8080"]
    environment:
      KUBECONFIG: /stack/streamer.kubeconfig
      STREAMER_KAFKA_BOOTSTRAP: kafka:19092
      # The port is published on the host's loopback alone.
      STREAMER_HTTP_AUTHENTICATION: none
    network_mode: service:kubernetes
    volumes:
      - {type: volume, source: stack, target: /stack, read_only: true, volume: {nocopy: true}}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    depends_on:
      kafka: {condition: service_healthy}
      kubernetes: {condition: service_healthy, restart: true}
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('localhost:8080'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
      interval: 3s
      retries: 40

  story:
    image: streamer-demo:0.1.0
    pull_policy: never
    command: [story, --dir, /stack]
    init: true
    network_mode: service:kubernetes
    volumes: ["stack:/stack"]
    depends_on:
      streamer: {condition: service_healthy}

volumes:
  stack:
