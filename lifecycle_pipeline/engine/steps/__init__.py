"""Steps across summaries: reading them, carrying a last value past a deletion, and merging late rows."""
