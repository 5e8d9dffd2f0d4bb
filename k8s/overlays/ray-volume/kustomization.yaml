resources: [../../base/ray]
components: [../../storage/volume]
images:
  - {name: tunefleet, newName: registry.example.com/tunefleet} # where you pushed both tags
