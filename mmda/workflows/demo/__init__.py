"""`mmda demo`: the baseline and both papers' methods on drawn street scenes."""
