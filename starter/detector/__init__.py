"""The starter detector: its network, its loss and its training examples."""
