"""AF_XDP's model of the world: a UMEM, four rings and a socket. Nothing here knows a NIC."""
