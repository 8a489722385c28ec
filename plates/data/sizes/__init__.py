"""The value and the labels of each size, as the data gives them."""
