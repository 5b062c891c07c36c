"""Readings in memory: time axes, coordinates, scaling and scores."""
