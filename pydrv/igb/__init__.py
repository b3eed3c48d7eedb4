"""Intel's 1 Gbit/s controllers: 82576, 82580, I350, I210 and I211."""
