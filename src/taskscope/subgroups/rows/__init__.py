"""What auditing and adapting share: labels, scores and attributes, row by row."""
