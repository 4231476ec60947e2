"""Utilities that need no Numba: arrays, threads, files, validation and type aliases."""
