"""Building, storing and running TensorRT engines. Nothing here needs PyTorch."""
