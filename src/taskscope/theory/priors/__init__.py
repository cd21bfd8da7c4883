"""Reference priors: the prior over models from which the data can teach the most."""
