resources: [../../study, chief.yaml, workers.yaml, network.yaml]
