"""Intel's 10 Gbit/s controllers: 82599, X540 and X550. Start reading at driver.py."""
