"""The lark grammar of the `.plate` language."""
