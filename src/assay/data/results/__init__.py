"""Per-item scores that already exist: plain tables, and other tools' logs."""
