"""The model alone, on pandas frames."""
