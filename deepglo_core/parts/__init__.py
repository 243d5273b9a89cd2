"""The pieces that both recipes are built from."""
