"""What all native code shares: writing LLVM assembly, mathematics, random numbers, compiling and caching."""
