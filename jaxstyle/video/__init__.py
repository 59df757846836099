"""Temporal state: what a frame of a video takes over from those before it."""
