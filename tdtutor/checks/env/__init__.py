"""The parts of `check_env()`: run an env, and compare what it returns."""
