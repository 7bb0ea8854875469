"""From stored runs to results, plots and comparisons."""
