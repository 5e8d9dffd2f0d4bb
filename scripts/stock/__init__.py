"""What a competent user writes from each library's guide. None of it uses tunefleet."""
