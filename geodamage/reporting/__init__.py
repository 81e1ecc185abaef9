"""The report: a page that opens from disk, with its data and its map tiles."""
