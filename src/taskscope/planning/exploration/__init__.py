"""Where to measure next: routes over a field, with earlier surveys as the sources."""
