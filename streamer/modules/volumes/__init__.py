"""Each change of a PersistentVolume's phase, with when it happened."""
