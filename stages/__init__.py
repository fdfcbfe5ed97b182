"""One file for each stage: its inputs, its config section and its steps."""
