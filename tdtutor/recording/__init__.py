"""What ran, and on which of the user's lines."""
