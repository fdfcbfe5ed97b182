"""Exact replacements for the nodes that a target refuses."""
