"""The parts of `tile`."""
