"""For each rule, the reads behind its snapshot and the acts of its plan."""
