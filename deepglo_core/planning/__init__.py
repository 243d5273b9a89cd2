"""What a planner orders from: sums over days and series, overrides, and the reasons for a forecast."""
