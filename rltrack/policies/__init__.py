"""Trained policies put to use: loading, scoring, filming and exporting them."""
