"""What Intel's ixgbe and igb families share. Start reading at port.py."""
