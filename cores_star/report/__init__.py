"""The self-contained page on which labels are reviewed."""
