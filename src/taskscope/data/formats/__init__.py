"""One reader for each format, which gives cells of text or typed columns."""
