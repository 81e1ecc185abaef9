"""From damage polygons and footprints to states, materials and priorities. No I/O but the DSM."""
