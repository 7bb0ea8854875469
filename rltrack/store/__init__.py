"""What is kept on disk: the home folder, journals, MLflow's store, monitor files."""
