"""Real servers on loopback, and stand-ins for the rest."""
