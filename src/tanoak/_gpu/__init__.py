"""Grow and run forests on an NVIDIA GPU.

Only `device` imports CuPy, and only `compiler` imports numba-cuda. CuPy is imported when a GPU is first
requested, and numba-cuda when a kernel is not in the cache.
"""
