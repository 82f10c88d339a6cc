"""What a call to a model costs: list prices, the owner's own prices, and the sums that apply them."""
