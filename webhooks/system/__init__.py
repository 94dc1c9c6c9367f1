"""What any of our processes needs from the system under it: a log, descriptors, and ways not to block."""
