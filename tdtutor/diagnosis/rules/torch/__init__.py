"""Rules for tensors, layers and data loaders. They serve numpy arrays too."""
