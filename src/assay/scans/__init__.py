"""Look inside one model for what should not be there."""
