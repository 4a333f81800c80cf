"""How far a model's outputs are from its original's, over many examples."""
