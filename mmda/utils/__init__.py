"""Atomic writes, content hashes and progress bars."""
