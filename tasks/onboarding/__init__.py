"""`deepglo init`: the one place that guesses. What it works out is written down, so that nights never have to."""
