"""Write restored numbers, amounts, dates and times as another locale does."""
