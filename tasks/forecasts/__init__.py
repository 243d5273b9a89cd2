"""Making, checking, publishing and scoring forecasts."""
