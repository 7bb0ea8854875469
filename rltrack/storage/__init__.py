"""What is kept on disk: the home folder, records, journals and monitor files."""
