"""What one run adds to the reports. No I/O and no clock."""
