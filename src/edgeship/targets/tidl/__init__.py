"""Texas Instruments' TIDL."""
