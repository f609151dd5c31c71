"""Native kernels: a trace lowered to LLVM vector code, compiled, cached and run."""
