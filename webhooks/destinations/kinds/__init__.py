"""One module or folder for each kind of destination, named as its setting is. Each is found by that name."""
