"""What all samplers share: rounds of draws, diagnostics and summaries."""
