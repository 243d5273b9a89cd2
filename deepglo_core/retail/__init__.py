"""The retail recipe, which is the default."""
