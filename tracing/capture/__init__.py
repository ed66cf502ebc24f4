"""Python control flow, calls and stores, captured by rewriting syntax trees."""
