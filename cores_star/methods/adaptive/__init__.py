"""Our rule: flag a label that is probably wrong. Its numbers are in tuning.py."""
