"""Offline pseudo-labelling: a detector on frozen ViT features labels the target once."""
