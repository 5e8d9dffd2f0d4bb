"""The YAML file that describes a study."""
