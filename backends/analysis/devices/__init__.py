"""What the sensors say of a side: heat, clock and power."""
