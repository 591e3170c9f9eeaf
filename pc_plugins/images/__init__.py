"""From folders of images to the files that GZSL code reads."""
