"""Accuracy on the public data sets."""
