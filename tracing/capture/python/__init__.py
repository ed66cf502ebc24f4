"""Python's data model: calls, attributes, items and operators, each with its guards."""
