"""The parts of tools/bench.py: a file-backed 82599, and the drivers that it times."""
