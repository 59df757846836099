"""Loss terms, and the networks that judge pictures. Refinement, training and evaluation share them."""
