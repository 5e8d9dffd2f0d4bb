"""Trains one trial, epoch by epoch, against the store. Both backends' workers use it."""
