# Lets linuxptp-daemon write the status of PtpConfigs, and nothing more. Only operands that write
# conditions themselves need it: see docs/ptp-operands.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ptpconfig-status-writer
  namespace: openshift-ptp
rules:
  - apiGroups: [ptp.openshift.io]
    resources: [ptpconfigs/status]
    verbs: [get, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ptpconfig-status-writer
  namespace: openshift-ptp
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ptpconfig-status-writer}
subjects:
  - {kind: ServiceAccount, name: linuxptp-daemon, namespace: openshift-ptp}
