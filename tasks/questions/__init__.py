"""Questions about a published forecast: why it is what it is, and what another plan would make of it."""
