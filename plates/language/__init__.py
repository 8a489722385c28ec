"""The `.plate` language: parser, syntax tree, checker and printer."""
