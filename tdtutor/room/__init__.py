"""A workshop: the facts of many learners' progress, their pages, and the room's server."""
