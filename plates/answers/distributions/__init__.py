"""The distributions behind posteriors: tables, formulas and weighted draws."""
