"""Importing this makes the process generate code for the oldest CPU of its family: on x86-64, SSE2 only."""

from llvmlite import binding

binding.get_host_cpu_name = lambda: "generic"
binding.get_host_cpu_features = binding.FeatureMap
