"""The checks behind `watch()`, which look at torch calls that succeeded."""
