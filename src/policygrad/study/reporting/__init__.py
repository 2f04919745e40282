"""The tables, plots and HTML report of a study."""
