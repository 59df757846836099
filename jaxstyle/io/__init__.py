"""Pictures and video, to and from files. Nothing here imports JAX."""
