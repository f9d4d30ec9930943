"""A module for each kind of alert: its record, and the handler that raises it."""
