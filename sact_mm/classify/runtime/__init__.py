"""The networks, in torch or in ONNX Runtime, and the files that hold a classifier."""
