"""Events to rows. The same events give the same rows, in any order and repeated any number of times."""
