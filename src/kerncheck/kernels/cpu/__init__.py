"""Implementations in Python, through the `simd` layer."""
