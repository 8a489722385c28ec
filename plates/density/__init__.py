"""The log joint of whatever is held, with the rest summed out."""
