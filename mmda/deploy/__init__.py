"""Trained models outside training: their stock form, and export."""
