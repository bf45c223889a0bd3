"""A live value as keys, shapes and dtypes, and which entry is the odd one."""
