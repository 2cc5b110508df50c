"""One run, from settings to outputs."""
