"""`events`, `import` and `replay`."""
