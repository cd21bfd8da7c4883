"""A model for one group, and what it gains over one model for everyone."""
