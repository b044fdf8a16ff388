# docs/install.md shows how to replace this file, and docs/configuration.md lists the settings.
kafka:
  bootstrap: kafka.streamer.svc:9092
