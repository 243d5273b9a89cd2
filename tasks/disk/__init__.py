"""Files that survive a kill: atomic writes, versioned records, held locks and scratch folders."""
