"""Internal: what every layer needs: errors, types, the forms of arguments, guards, and care around `fork`."""
