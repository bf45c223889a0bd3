"""Making, refreshing and checking a course."""
