"""The command line. A command parses its flags, calls the Python API and prints what it returns.

Commands import the API inside their functions, so that --help and Tab stay quick.
"""
