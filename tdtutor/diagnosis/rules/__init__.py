"""The rules, by library. `registry.all_rules` loads every module here."""
