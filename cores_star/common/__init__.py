"""Errors, console, seeds and safe writing."""
