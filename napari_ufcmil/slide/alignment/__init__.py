"""Aligning two sections of one block. Points are `[N, 2]` arrays of x and y."""
