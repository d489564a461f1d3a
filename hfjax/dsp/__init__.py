"""Filters, modulators, codes and random numbers. Knows no protocol."""
