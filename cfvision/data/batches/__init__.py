"""From a manifest to the batches of training and evaluation."""
