"""Work on a Dask cluster, whose machines need prep but none of your files."""
