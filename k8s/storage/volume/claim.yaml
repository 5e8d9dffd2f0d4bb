apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tunefleet-studies
spec:
  accessModes: [ReadWriteMany] # add the storageClassName that offers this
  resources:
    requests: {storage: 50Gi}
