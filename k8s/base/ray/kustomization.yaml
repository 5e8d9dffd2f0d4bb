resources: [../../study, rayjob.yaml, network.yaml]
