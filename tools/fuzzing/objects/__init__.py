"""Programs about Python's objects. Only public names are used, so they run on any version of gradfuse."""
