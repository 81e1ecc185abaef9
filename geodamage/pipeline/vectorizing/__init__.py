"""The parts of `vectorize`."""
