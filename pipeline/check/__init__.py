"""`hostwatch check`: tries a config before a real alert depends on it."""
