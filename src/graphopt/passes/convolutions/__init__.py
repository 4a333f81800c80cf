"""Other ways to compute a convolution. Which is fastest depends on its shape and the machine."""
