"""Run the past again. The unit is a workflow with its whole history, so no row can roll back."""
