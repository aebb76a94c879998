"""`actions`, `dead-letters`, `purge`, `status`, `pause` and `resume`."""
