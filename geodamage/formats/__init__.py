"""Other people's files: public datasets, and ArcGIS."""
