"""Trains one trial against the store, epoch by epoch. It also scores and exports."""
