"""The libraries that distribute trials. Their modules load only in child processes."""
