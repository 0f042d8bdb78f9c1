"""The choice between reading a side file and building it, and the build itself."""
