"""Forward and reverse mode, and what is built on them."""
