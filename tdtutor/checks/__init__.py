"""Checks of code that raises nothing: `watch`, `check_env` and `check_batch`."""
