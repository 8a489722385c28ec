"""What a finished search reports: values, notes, standard errors and the bias of an approximation."""
