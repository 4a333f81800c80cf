"""The zoo's table: graphopt beside stock TensorFlow and the usual ways to speed a model up."""
