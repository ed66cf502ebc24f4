"""Traced values, and the trace that they append to.

An operation on a stand-in (`traced`, whose memory is in `storage`) goes through `protocols` to `dispatch`.
That finds its implementation in the `registry`, which writes IR to the `trace` with the tools in `operands`.
"""
