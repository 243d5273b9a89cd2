"""Taking new deliveries into the sales store."""
