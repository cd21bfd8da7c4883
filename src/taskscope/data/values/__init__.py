"""Single values as people write them: numbers, dates, yes and no, and "missing"."""
