"""The command line, the REPL and notebooks."""
