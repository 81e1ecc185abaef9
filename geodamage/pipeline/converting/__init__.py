"""The commands under `import` and `export`."""
