"""Run recipes: objectives, adapters, optimisers and what is tracked on the way."""
