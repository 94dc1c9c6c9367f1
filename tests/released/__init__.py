"""Databases as released versions wrote them, in a folder for each revision. `make.py` says how they were made."""
