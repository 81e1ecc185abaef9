"""Networks, training and runtimes. All use of torch is in this package."""
