"""How many directions matter: the spectrum of the inputs, its sloppiness, and redundancy."""
