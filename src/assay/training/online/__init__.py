"""Training on the model's own replies, as a reward ranks them."""
