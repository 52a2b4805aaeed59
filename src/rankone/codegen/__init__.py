"""The vocabulary that kernels are written in. Only this package knows LLVM."""
