"""Metrics and comparisons between forecasts."""
