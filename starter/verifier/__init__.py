"""The recipe that trains the track verifier. See docs/model-card.md."""
