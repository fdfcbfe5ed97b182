# What `edgeship run` takes, such as [model.path=data/model.onnx, target=am68a].
overrides: []
