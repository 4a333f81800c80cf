"""Spells out the ops that a converter or its runtime gets wrong, in ops that it gets right.

Each target lists the rules that it needs. A rule returns None where the converter is right, and
declines where it is wrong and there is no other spelling.
"""

PLAIN_FORMS = ("spell-layers", "erfc-to-erf:outputs=false", "erfc-to-exp", "lower-lists")
"""The passes that a runtime without Erfc and TensorLists needs."""
