# Turns the cnf module on. The CNFStatus CRD and the namespace sdewan-system come with SDEWAN.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - user-rbac.yaml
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
                  - {name: MODULE_CNF, value: cnf}
