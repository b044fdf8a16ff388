# Needs Elemental's CRDs and the namespace fleet-default, and Elemental's operator must not be running.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: streamer, namespace: streamer}
      spec:
        template:
          spec:
            containers:
              - name: streamer
                env:
                  - {name: MODULE_CHANNELS, value: channels}
