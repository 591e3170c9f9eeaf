"""From folders of pictures to the files that GZSL code reads."""
