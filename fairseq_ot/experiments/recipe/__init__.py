"""What a recipe says: its keys, how its files are merged, and the flags of each method."""
