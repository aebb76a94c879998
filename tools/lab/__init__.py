"""A cluster on loopback: real servers, scripted kubelets, and objects to give them."""
