"""What TIDL accepts, one family of layers to a file. docs/offload.md says what the rules rest on."""
