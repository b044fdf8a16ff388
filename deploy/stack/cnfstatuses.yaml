# A stand-in for the local stack, with the fields that streamer writes. It is not the SDEWAN
# operator's CRD: on a real cluster, install that one.
apiVersion: v1
kind: Namespace
metadata:
  name: sdewan-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cnfstatuses.batch.sdewan.akraino.org
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: {kind: CNFStatus, listKind: CNFStatusList, plural: cnfstatuses, singular: cnfstatus}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: What each CNF pod last said about itself.
          type: object
          properties:
            spec: {type: object}
            status:
              type: object
              properties:
                appliedGeneration: {type: integer, format: int64}
                appliedTime: {type: string, format: date-time}
                information:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      namespace: {type: string}
                      node: {type: string}
                      purpose: {type: string}
                      ip: {type: string}
                      status: {type: string}
