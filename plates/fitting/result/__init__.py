"""What a finished search reports: values, notes and standard errors."""
