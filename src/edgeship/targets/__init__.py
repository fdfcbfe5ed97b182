"""One folder for each back end: constraints, scheme, bundle and runner."""
