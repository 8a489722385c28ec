"""How answers are printed, plotted and exported."""
