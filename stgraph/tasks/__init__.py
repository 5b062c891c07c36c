"""The estimators: ids, times and units on top of the models."""
