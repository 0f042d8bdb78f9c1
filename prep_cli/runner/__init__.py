"""Building: schedules blocks, reuses old spans, and runs extractors on all cores."""
