"""All code that uses Numba's internals: decorators, the kernel cache, structs and SIMD primitives."""
