"""Tables, labels, and their binding to a program's plates."""
