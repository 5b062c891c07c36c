"""The three networks: plain modules, tensors in and out."""
