"""Spells out the ops that a converter or its runtime gets wrong, in ops that it gets right.

These rules run on a serving graph only. Each target lists the ones that it needs. A rule returns
None where the converter is right, and declines where it is wrong and there is no other spelling.
"""
