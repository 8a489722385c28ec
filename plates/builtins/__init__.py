"""The supports, families, conjugate pairs and functions of the language, each declared once."""
