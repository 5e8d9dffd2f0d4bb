apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tunefleet-ray
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: tunefleet-ray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: tunefleet-ray}
    # The operator submits the job and follows it.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
