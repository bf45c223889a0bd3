"""Names and arguments against what is installed, in any of the libraries."""
