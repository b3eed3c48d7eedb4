"""Watching a driver at work: its register accesses, its registers and its rings."""
