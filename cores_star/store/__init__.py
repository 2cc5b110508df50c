"""The run folder and its versioned formats."""
