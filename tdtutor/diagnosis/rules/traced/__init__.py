"""Rules that need the trace which `watch` records."""
