"""A module per command, each of which adds itself to the application when imported.

All of them are imported at every start, so a command imports what it runs inside its body.
"""
