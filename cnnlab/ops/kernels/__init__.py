"""Machine code for the CPU, written from Python through LLVM. See docs/kernels.md."""
