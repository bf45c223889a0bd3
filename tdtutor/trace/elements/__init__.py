"""Whose data each element is: labels that are carried through a running program."""
