"""From files to pixels, rows and labels."""
