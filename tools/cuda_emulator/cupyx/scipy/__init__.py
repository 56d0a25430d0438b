"""The stand-in for CuPy's counterpart of SciPy."""
