"""Work on other processes: those of this machine, or the workers of a Dask cluster."""
