"""Device code. It is plain Python, which `compiler` compiles and the tests also simulate.

An array here is a raw pointer: it has no length and no slices, and no index is checked.
"""
