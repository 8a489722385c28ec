"""Variable elimination: lowering to factors, planning, and the walk back."""
