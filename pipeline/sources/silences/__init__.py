"""The silences that `hostwatch silence` keeps in a file of their own."""
