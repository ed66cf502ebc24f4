"""pandas.

A Series or a DataFrame with traced values is a twin (`twins`) that holds an array for each column of numbers
(`tables`). Labels, strings and dates stay with pandas (`held`), which also works out where every entry goes
(`moving`). So what is left to us is gathers, and arithmetic that skips NaN. Whatever we have no code for,
pandas does itself once the values are known (`calls`).
"""
