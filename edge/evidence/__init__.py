"""Make the snapshots and video clips that go with alerts."""
