"""Encoders with heads, on llama.cpp: those that `workbench train` makes, and published classifiers.

llama.cpp gives a vector for each token, and the heads run in NumPy.
"""
