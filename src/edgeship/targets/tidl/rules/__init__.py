"""What TIDL accepts, one family of layers to a file. Where its manual and its importer differ, the stricter holds."""
