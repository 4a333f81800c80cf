"""Spells common layers in the one way that converters and runtimes recognise and fuse.

These rules run on a serving graph only, where every weight is a constant.
"""
