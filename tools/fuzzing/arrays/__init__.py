"""Array programs and random IR. These reach into the lowering, so they need this version of gradfuse."""
