"""The sales store: numbered commits, read as of any date."""
