"""What happened to a task, and whose fault it was.

`attempt.diagnose` judges one pod or node, and `run.findings` a whole workflow. Both turn what was seen into signs,
and look those up in the catalogue. Neither decides whether `main` started: `starts` does, and more strictly.
"""
