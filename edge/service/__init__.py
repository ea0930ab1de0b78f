"""The long-running process: its threads, health, metrics and reloading."""
