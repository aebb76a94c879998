"""Settings, and what follows from them: which rules run, and which rights they need."""
