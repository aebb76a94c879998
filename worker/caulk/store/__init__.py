"""SQL: the record of what was seen and done."""
