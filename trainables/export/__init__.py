"""The files that users ship, and the check that they match their trial."""
