"""Finding and reading models: the catalogue, ONNX files, Ultralytics' exports and the shipped weights."""
