"""Where jobs run: a pool of workers on this machine or on a Dask cluster."""
