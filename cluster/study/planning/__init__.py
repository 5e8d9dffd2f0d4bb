"""All that is settled before a run starts. Nothing here changes a study."""
