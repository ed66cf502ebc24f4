"""What each release left behind, in a folder named after its commit, and how that was made."""
