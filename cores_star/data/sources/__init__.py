"""Where images and labels come from, one layout a file."""
