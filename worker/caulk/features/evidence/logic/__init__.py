"""Which pods have their evidence kept, and what of it."""
