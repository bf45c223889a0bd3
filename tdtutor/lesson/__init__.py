"""What a lesson's cells call: `compare`, `predict`, `exercise` and `overview`."""
