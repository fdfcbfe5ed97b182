"""Transports, and the agent that runs on a device."""
