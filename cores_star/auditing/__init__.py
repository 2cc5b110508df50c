"""Checks of the images themselves, one a file. checks.CHECKS lists them."""
