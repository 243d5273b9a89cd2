"""Working out the settings for a new user's files."""
