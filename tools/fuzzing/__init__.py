"""What `tools/fuzz.py` runs: a folder for each kind of program, whose `runs` has `report` and `show`."""
