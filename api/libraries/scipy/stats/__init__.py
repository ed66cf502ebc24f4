"""`scipy.stats`. A distribution is a row of formulas (`families`), which `univariate` shifts and scales."""
