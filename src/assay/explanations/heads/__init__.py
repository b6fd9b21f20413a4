"""The attention heads that carry a behaviour: Ships and Sahara."""
