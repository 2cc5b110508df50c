"""Networks, and the exported classifier built around one."""
