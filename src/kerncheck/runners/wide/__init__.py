"""Reruns a kernel with its floats kept in a wider format, while it sees their own."""
