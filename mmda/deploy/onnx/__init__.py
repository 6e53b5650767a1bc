"""A detector as one ONNX file, from the pixels of an image to its boxes."""
