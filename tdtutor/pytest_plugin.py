"""`pytest --tdtutor`: add the diagnosis to each failure's report."""
