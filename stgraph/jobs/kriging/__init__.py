"""Estimating readings where there is no sensor."""
