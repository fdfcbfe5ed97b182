"""The edits that lead to the canonical form. Each looks at one node, and says whether it changed anything."""
