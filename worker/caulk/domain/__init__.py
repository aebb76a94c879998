"""What features share and that is pure: no I/O and no clock."""
