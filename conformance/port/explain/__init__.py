"""Says what a recipe does, how two recipes differ, and how much each difference matters."""
