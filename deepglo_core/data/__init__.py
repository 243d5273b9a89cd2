"""Panels of series, and the forecasts made from them."""
