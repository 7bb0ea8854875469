"""A run, a sweep, a study and an ablation, and the lifecycle that they share."""
