"""The most tokens a second that a side's memory can deliver, and the share of that which it reaches."""
