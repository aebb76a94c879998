"""For those who work on caulk. None of it is shipped."""
