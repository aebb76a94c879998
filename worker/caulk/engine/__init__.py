"""What runs the features. It names none of them."""
