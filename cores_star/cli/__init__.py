"""The command line. Flags are parsed before torch is imported."""
