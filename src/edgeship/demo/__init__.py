"""The model and photographs that run when no model is given."""
