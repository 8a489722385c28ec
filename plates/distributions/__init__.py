"""Each family of distributions, written once."""
