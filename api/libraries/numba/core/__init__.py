"""All of it, as the classes of its functions are in several subpackages and call one another."""
