"""Columns to what the kernel takes: a matrix of numbers, and sparse features."""
