"""Studying policy gradients: many seeds, comparisons, reports and the gradient lab."""
