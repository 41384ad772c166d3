"""The parts of the rank chooser, whose entry is `rank_choice.py`."""
