"""The HTTP shell: login, the routes of queries, and the frame of the console."""
