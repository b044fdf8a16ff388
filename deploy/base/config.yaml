# docs/configuration.md lists the settings.
kafka:
  # The broker of deploy/strimzi.
  bootstrap: streamer-kafka-bootstrap.streamer.svc:9092
