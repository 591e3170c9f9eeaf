"""One declaration for each upstream repo. Only this folder knows their names."""
