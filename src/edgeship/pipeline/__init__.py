"""The stage graph, its content-addressed store and the typed config."""
