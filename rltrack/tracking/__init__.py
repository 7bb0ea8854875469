"""A run's record: events in; logger calls and plots out."""
