"""Applications that run on any kind of port. Each traffic command is a thin layer over one."""
