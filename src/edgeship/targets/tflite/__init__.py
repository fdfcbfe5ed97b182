"""Full-int8 TFLite files, for LiteRT and Arm NN."""
