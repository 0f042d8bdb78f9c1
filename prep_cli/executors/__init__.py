"""Where tasks run: in a pool of local processes, or on a Dask cluster."""
