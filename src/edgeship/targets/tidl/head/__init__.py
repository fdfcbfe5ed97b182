"""TI's detection layer, which decodes and suppresses boxes on the accelerator."""
