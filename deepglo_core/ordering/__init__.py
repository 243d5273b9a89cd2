"""From a forecast and the stock at hand to an order for each series."""
