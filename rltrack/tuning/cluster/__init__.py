"""Running a study's jobs on Dask, with no shared disk.

A job runs in a folder on its worker's own disk. What it writes is mirrored to the coordinator,
which feeds the loggers just as it does for local workers.
"""
