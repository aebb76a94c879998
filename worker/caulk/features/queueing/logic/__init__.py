"""Whether, when and under which Workload a pod may start."""
