# The defaults as they are; `edgeship config` prints them. Add a key here to change it.
