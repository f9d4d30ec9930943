"""The answers that several parts need. Each is given here, and nowhere else."""
