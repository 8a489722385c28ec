"""From LLVM's text, or from plain Python loops, to machine code."""
