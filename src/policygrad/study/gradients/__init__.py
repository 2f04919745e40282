"""Measurements of the variance and bias of gradient estimators."""
