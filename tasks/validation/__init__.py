"""The checks that stand between a delivery and a forecast."""
