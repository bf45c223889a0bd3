"""Course folders, workspaces and progress. Nothing here loads torch or runs a course's code."""
