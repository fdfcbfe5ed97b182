"""Float graph and frames in, QDQ model out."""
