"""The admission shell: reviews, their server, and its registration."""
