"""Vector kernels: a trace lowered to LLVM vector code, and run."""
