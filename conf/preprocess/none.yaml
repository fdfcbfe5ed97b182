# Nothing is assumed: tensors are fed as they are, and pictures need values or another preset.
