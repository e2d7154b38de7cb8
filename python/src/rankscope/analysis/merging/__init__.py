"""What the digests of `report` and `diff` are made of: aggregates that merge from part to part."""
