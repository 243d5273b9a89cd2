"""The published algorithm and its ablations."""
