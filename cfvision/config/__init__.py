"""Settings: presets, the parts built from them, and migrations."""
