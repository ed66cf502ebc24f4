"""Records what a release promises, for tests/project/test_release.py to hold later versions to.

From the root of a checkout, with a Python that has the release and cloudpickle installed:

    python -m tools.record_release COMMIT
"""

import io
import json
import pickle
import sys
from pathlib import Path

import cloudpickle

import gradfuse as gf
from tests.project.releases import samples


def mentioned(pickled):
    """The module and name of each global of gradfuse's that a pickle loads. A whole module has no name."""
    found = set()

    class Listener(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            member = super().find_class(module, name)
            return (lambda whole: found.add((whole, "")) or member(whole)) if name == "subimport" else member

    Listener(io.BytesIO(pickled)).load()
    return {(module, name) for module, name in found if module.startswith("gradfuse")}


def write_json(path, table):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(folder):
    folder.mkdir()
    public = dict(samples.public_names())
    write_json(folder / "signatures.json", {name: samples.parameters(x) for name, x in public.items()})
    gf.save(folder / "state.npz", samples.training_state())
    objects = {name: make() for name, (make, _) in samples.SAMPLES.items()}
    pickles = {name: pickle.dumps(x) for name, x in objects.items()}
    references = {name: pickle.dumps(x) for name, x in public.items() if callable(x)}
    (folder / "pickles.pickle").write_bytes(pickle.dumps({"objects": pickles, "references": references}))
    by_value = [*objects.values(), *(make() for make, _ in samples.BY_VALUE.values())]
    names = {}
    for module, name in sorted(set().union(*(mentioned(cloudpickle.dumps(x)) for x in by_value))):
        names.setdefault(module, []).extend([name] if name else [])
    write_json(folder / "cloudpickled_names.json", names)


if __name__ == "__main__":
    record(Path(samples.__file__).parent / sys.argv[1])
