"""Environments, behind the one interface that the loop knows."""
