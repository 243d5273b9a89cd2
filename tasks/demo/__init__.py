"""A simulated retailer."""
