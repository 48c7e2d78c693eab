"""Sources for the ways in which annotation and speech tools lay a dataset out."""
