"""What a call to a model costs: list prices, the owner's own prices, and the arithmetic that applies them."""
