"""`ufcmil predict`: many slides, in this process or on a Dask cluster."""
