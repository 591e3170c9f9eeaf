"""Running a repo's own scripts under a patch."""
