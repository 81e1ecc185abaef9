"""Timings of every command and of its peers. Run with `make bench`."""
