"""Crafter (Hafner, 2021): a survival game whose 22 achievements build on each other.

`player` turns the game's key presses into whole actions, and `benchmark` makes tools of those and grades an episode.
"""
