"""Rules for specs, envs, replay buffers and losses."""
