"""Running a patch classifier at every position of a volume, with the overlaps computed once."""
