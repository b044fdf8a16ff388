apiVersion: ptp.openshift.io/v1
kind: PtpConfig
metadata: {name: grandmaster, namespace: openshift-ptp}
spec:
  profile:
    - name: GM-Profile-A
      ptp4lOpts: "-2"
      ptp4lConf: |
        [ens1f0]
        masterOnly 1
  recommend:
    - {profile: GM-Profile-A, priority: 4, match: [{nodeLabel: ptp/grandmaster}]}
---
apiVersion: ptp.openshift.io/v1
kind: PtpConfig
metadata: {name: followers, namespace: openshift-ptp}
spec:
  profile:
    - name: OC-Profile-B
      interface: ens1f0
      ptp4lOpts: "-2 -s"
      phc2sysOpts: "-a -r"
      ptpClockThreshold: {holdOverTimeout: 5, minOffsetThreshold: -100, maxOffsetThreshold: 100}
  recommend:
    - {profile: OC-Profile-B, priority: 4, match: [{nodeLabel: ptp/follower}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: captures}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: demo
  persistentVolumeReclaimPolicy: Retain
  hostPath: {path: /var/lib/captures}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: captures, namespace: default}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: demo
  resources: {requests: {storage: 1Gi}}
