# Two replicas on different nodes. They share the partitions, and either can take them all.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: streamer, namespace: streamer}
      spec:
        replicas: 2
        template:
          spec:
            topologySpreadConstraints:
              - topologyKey: kubernetes.io/hostname
                maxSkew: 1
                whenUnsatisfiable: DoNotSchedule
                nodeTaintsPolicy: Honor
                matchLabelKeys: [pod-template-hash]
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: streamer}
              - topologyKey: topology.kubernetes.io/zone
                maxSkew: 1
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: streamer}
