"""What a person reads: the terminal summary and the pages."""
