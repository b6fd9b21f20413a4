"""A model that is shown only the inputs that leave a probe refused."""
