"""The expected statistics of EM, and the params at which they peak."""
