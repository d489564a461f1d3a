"""Translating a network's jaxpr to ONNX, so that each network is defined once.

Flax's convolution, pooling, normalisation, attention and recurrent layers translate, as do complex
arithmetic, FFTs, indexing, sorting, `lax.scan` and `lax.cond`. Batch norm and shortcuts are folded
into the convolutions, and FFTs become matrix products.
"""
