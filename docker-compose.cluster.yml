# streamer and Kafka for a cluster of your own. docs/install.md shows how to make the kubeconfig.
#   CLUSTER_KUBECONFIG=./streamer.kubeconfig docker compose -f docker-compose.cluster.yml up
name: streamer

services:
  kafka:
    extends: {file: docker-compose.yml, service: kafka}
    tmpfs: !reset []
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped

  streamer:
    extends: {file: docker-compose.yml, service: streamer}
    network_mode: !reset null
    # Whoever owns the kubeconfig, so that it need not be readable by all.
    user: ${CLUSTER_USER:-1000}
    environment:
      KUBECONFIG: /etc/streamer/kubeconfig
    volumes: !override
      - type: bind
        source: ${CLUSTER_KUBECONFIG:?name a kubeconfig that holds its own credentials}
        target: /etc/streamer/kubeconfig
        read_only: true
        bind: {create_host_path: false}
    ports: ["127.0.0.1:8080:8080"]
    depends_on: !override
      kafka: {condition: service_healthy}
    restart: unless-stopped

volumes:
  kafka:
