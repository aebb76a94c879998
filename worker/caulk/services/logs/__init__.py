"""Find and stream a task's log."""
