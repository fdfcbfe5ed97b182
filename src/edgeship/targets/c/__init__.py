"""The folder `c/` of a bundle: its header, and the sources that take an application from pixels to answers."""
