"""Pure array functions. Arrays are `(..., height, width, channels)`."""
