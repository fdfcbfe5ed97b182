"""Generated C for OpenVX runtimes, and generated C++ for AMD's MIVisionX."""
