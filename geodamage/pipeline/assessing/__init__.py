"""The parts of `assess`."""
