"""Which failed pods are deleted for Argo to make again, and what follows."""
