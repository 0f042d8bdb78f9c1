"""Preprocessors as stages of a pipeline: how they are named, identified, loaded and called."""
