"""A module for each format of labels, which follows the rules of the tool that defines it.

Where those rules leave two readings, a reader refuses and names both.
"""
