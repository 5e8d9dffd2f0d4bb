# The study's config. List any model files beside it.
configMapGenerator:
  - name: tunefleet-study
    files: [study.yaml]
generatorOptions:
  disableNameSuffixHash: true # kustomize cannot follow a name into a RayJob
