"""Tables whose columns are read as numbers, dates, categories or text."""
