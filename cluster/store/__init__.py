"""The study directory, which is the only truth about a study. docs/store.md gives its format."""
