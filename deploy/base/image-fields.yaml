# Lets `images:` rename the image in this annotation too.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/streamer.dev\/image
