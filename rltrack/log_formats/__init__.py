"""Reading other tools' logs: while a script writes them, or for `import`, `plot` and `compare`.

To add a format, define a `FileReader` in a module of its own, and name its files in `follow.py`.
Following a script imports neither pandas nor NumPy, unless the script writes an `evaluations.npz`.
"""
