"""One writer for each file format; all draw the same scene."""
