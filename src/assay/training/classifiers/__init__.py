"""Training that hardens an image or node classifier."""
