"""From files to one uint8 array of images with labels."""
