"""A module of the user's, with its source in a file or with none."""

import gradfuse as gf


def load(text, path=None):
    namespace = {"gf": gf}
    if path:
        path.write_text(text)
    exec(compile(text, str(path or "<no source>"), "exec"), namespace)
    return namespace
