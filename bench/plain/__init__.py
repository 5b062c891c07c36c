"""The three networks as a researcher would write them from the papers: the rivals of `steps`."""
