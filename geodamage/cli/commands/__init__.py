"""Each command declares its options, and hands them to the function of the same name."""

from importlib import import_module

# --help lists the commands in this order.
for _group in ("learning", "mapping", "deciding", "looking", "converting", "studying"):
    import_module(f"{__name__}.{_group}")
