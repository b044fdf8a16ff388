apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# An overlay cannot build on a folder that holds it, so the objects are in base/.
resources:
  - base
