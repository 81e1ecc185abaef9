"""Repeats the roof paper's experiments from its authors' download. Run it with `make paper`."""
