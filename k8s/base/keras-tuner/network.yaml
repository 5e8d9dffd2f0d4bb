apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tunefleet-chief
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tunefleet-chief}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: tunefleet-worker}
      ports: [{port: 8000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tunefleet-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tunefleet-worker}
  policyTypes: [Ingress] # and no rule: nothing calls a worker
