"""Run each from the checkout as `python -m benchmarks.NAME`. They use a GPU if there is one."""
