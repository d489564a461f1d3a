"""Classical estimators of one signal's parameters. They need no training and no JAX."""
