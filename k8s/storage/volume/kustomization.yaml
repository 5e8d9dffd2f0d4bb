apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# claim.yaml is applied on its own, so that `kubectl delete -k` leaves the studies.
configMapGenerator:
  - name: tunefleet-storage
    literals: [STORAGE=/studies]
    options: {disableNameSuffixHash: true}
patches:
  - target: {kind: Job}
    patch: |
      - op: replace
        path: /spec/template/spec/volumes/0
        value: {name: studies, persistentVolumeClaim: {claimName: tunefleet-studies}}
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/volumes/0
        value: {name: studies, persistentVolumeClaim: {claimName: tunefleet-studies}}
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/volumes/0
        value: {name: studies, persistentVolumeClaim: {claimName: tunefleet-studies}}
