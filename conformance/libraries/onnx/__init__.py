"""ONNX files, as a kernel or as a reference. Importing any module here imports `onnx`."""
