"""Changes that leave the joint density as it is: of labels, of signs and of orientation."""
