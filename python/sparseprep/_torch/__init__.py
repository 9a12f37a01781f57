"""The TorchRec adapter's implementation. Its modules import torch."""
