"""One short launch script per data set."""
