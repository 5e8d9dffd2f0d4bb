resources: [../../base/keras-tuner]
components: [../../storage/s3]
images:
  - {name: tunefleet, newName: registry.example.com/tunefleet} # where you pushed both tags
