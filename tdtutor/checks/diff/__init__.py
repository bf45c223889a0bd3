"""Where two runs part. Importing this package, or `record`, loads neither torch nor numpy."""
