"""How to mix several corpora when all of them train one whole network."""
