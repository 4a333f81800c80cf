"""The only package that imports TensorFlow's private modules, one small module for each use."""
