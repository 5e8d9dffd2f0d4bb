"""What a study found. Everything here works from the store."""
