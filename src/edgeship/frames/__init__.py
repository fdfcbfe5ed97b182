"""Frame sources, preprocessing and selection."""
