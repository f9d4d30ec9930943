"""What every state machine is made of: memory, a driver, and a stored form."""
