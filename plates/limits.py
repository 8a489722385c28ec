"""Stated limits, set well above real use. Assign to one to change it for the process."""

memory = 2 * 2**30  # bytes that the tables of one exact query may hold at once
work = 2**35  # cells that the products of one exact query may have in all: a few minutes
table_bytes = 2**28  # of the Parquet columns that a model reads, at 8 a cell; a larger table is streamed
file_bytes = 512 * 2**20  # a model or network file, also after decompression
nesting = 200  # brackets inside brackets
expression_depth = 210  # operations inside operations, as in a chain of `else`
axes = 32  # of any one array, its plates included
array_cells = 2**28  # cells of any one array: a variable's values, a table, a set of draws
unrolled_nodes = 200_000  # nodes of a graph whose plates are expanded
unrolled_edges = 2_000_000  # and its edges
network_states = 2**22  # states of all the variables of a network file together
diagram_nodes = 5_000  # nodes of one diagram
diagram_edges = 20_000  # and its edges
diagram_grid_nodes = 400  # nodes of a diagram with crossed plates, slices, pins or unrolled plates
diagram_grid_edges = 1_000  # and its edges
diagram_label = 500  # characters of TeX in one `draw … as`
sampling_seconds = 120  # that one sampler may spend on one query before it gives up
quadrature_nodes = 400_000  # of one grid
restarts = 10_000  # starts of one fit
error_params = 2_000  # free numbers of a fit that has standard errors
error_work = 2**27  # those numbers, if they are over 50, times the cells of one pass over the data
