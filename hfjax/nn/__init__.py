"""Layers of the built-in networks, tuned for a CPU.

They take arrays with the batch last, and this package alone handles that layout, XLA's fusion and
export. A new network needs none of it: plain `flax.nnx` layers train and export too.
"""
