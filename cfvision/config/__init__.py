"""Settings: presets, the parts built from them, a run's identity, and migrations."""
