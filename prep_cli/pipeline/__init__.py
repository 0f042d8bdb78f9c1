"""What is done to a line: specs, plugins, their identity, and masking."""
