"""Reads and writes SavedModels, GraphDefs and MetaGraphDefs."""
