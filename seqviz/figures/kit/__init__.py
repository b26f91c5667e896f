"""The drawing kit: colours, rasters, bands and the picture that the viewer moves."""
