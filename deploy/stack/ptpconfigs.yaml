# For the local stack only. This is not the PTP operator's CRD: never apply it to a cluster that has the operator.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ptpconfigs.ptp.openshift.io
spec:
  group: ptp.openshift.io
  scope: Namespaced
  names:
    kind: PtpConfig
    listKind: PtpConfigList
    plural: ptpconfigs
    singular: ptpconfig
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="PTPServiceReady")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="PTPServiceReady")].reason'}
        - {name: Since, type: date, jsonPath: '.status.conditions[?(@.type=="PTPServiceReady")].lastTransitionTime'}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="PTPServiceReady")].message'}
      schema:
        openAPIV3Schema:
          description: A stand-in for streamer's local stack, not the PTP operator's CRD. It takes any spec.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                matchList:
                  type: array
                  items:
                    type: object
                    properties:
                      nodeName: {type: string}
                      profile: {type: string}
                ptpStatus:
                  type: object
                  properties:
                    conditions:
                      description: One entry for each type, profile, filename and process.
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [type, status]
                        properties:
                          type: {type: string}
                          profile: {type: string}
                          filename: {type: string}
                          process: {type: string}
                          status: {type: string}
                          reason: {type: string}
                          message: {type: string}
                          lastUpdateTime: {type: string, format: date-time}
                          lastTransitionTime: {type: string, format: date-time}
                conditions:
                  description: Standard conditions. PTPServiceReady sums the entries up.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                      lastTransitionTime: {type: string, format: date-time}
