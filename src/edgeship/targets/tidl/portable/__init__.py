"""Running and judging TI's tools. A prepared bundle carries copies, so these need only Python 3.10 and NumPy."""
