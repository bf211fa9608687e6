"""IREE: compiles an MLIR or ONNX file with `iree-compile`, and reads the logs of that and of other MLIR tools."""
