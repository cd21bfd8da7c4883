"""Remove the differences between sites from features."""
