"""Boards without Python. The agent runs on the host, and reaches the board's files and programs through its shell."""
