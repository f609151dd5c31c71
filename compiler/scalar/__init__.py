"""Scalar kernels: programs of no fixed shape as native code, which runs one particle at a time on a heap."""
