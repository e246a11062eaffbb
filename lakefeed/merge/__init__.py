"""From raw changes to the typed tables that readers see."""
