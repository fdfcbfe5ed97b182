"""How far one model's answers are from another's, and the gate."""
