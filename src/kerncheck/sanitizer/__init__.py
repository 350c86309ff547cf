"""Checks every launch of a whole program, with no reference."""
