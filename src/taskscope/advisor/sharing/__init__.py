"""Sources that come without rows, and models that leave without them."""
