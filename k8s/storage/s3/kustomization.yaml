apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: tunefleet-storage
    literals:
      - STORAGE=s3://your-bucket/studies
      - AWS_REGION=us-east-1 # add AWS_ENDPOINT_URL for another server
    options: {disableNameSuffixHash: true}
