"""Rules for a TensorDict's keys, batch size and lock."""
