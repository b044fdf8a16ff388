apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Each object names its namespace. A `namespace:` here would move the Role out of openshift-ptp.
resources:
  - ../crds
  - namespace.yaml
  - rbac.yaml
  - ptp-rbac.yaml
  - client-rbac.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
configMapGenerator:
  - name: streamer-config
    namespace: streamer
    files:
      - config.yaml
labels:
  - pairs:
      app.kubernetes.io/name: streamer
configurations:
  - image-fields.yaml
