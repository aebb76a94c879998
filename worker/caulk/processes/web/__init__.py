"""The read-only API, the console and KFP's log route."""
