"""Rules, which are fitted on validation data after training."""
