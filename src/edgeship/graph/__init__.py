"""Loading, shapes, passes, equivalence, partition and memory plan."""
