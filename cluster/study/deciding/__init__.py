"""What follows a search: results, the report, confirmation and export."""
