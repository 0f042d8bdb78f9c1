"""What is made of records: text, JSON Lines, arrays, Parquet, statistics and pages."""
