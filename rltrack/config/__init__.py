"""From study files, flags and presets to one validated config."""
