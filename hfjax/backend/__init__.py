"""JAX's settings, devices, hosts and compilation."""
