"""Training agents × envs × varied values × seeds as one job."""
