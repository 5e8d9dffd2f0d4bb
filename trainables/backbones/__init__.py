"""Fetches pretrained networks, and cuts each into stages."""
