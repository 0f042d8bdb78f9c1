"""A job: its sources, its outputs and their guards, and what is done with them."""
