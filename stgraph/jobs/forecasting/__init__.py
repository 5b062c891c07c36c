"""Forecasting: the steps that follow the last reading."""
