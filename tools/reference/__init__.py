"""Writes docs/reference.md from the docstrings: `python -m tools.reference`.

Signatures come from the source or, for a compiled module, from its stub. A docstring in a stub
takes the place of the compiled one. A field is described by a string under it, or by a comment
beside it. A public name with no description is an error.
"""
