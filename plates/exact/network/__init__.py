"""The fast path for finite models without plates."""
