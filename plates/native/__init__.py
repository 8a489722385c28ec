"""Records as machine code, by way of LLVM. It compiles in milliseconds."""
