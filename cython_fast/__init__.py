"""The data plane: everything that runs once per packet. Installed as pydrv._fast."""
