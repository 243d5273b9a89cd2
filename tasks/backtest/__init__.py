"""Rolling-window backtests."""
