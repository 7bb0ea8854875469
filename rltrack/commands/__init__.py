"""Running a user's own training script as a job. It imports no torch."""
