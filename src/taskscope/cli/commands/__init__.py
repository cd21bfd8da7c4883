"""One module per command, each with a function of the module's name. `app` lists them."""
