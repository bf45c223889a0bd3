"""Rules for gymnasium's protocol, spaces and vector envs."""
