"""All that rltrack does with MLflow."""
