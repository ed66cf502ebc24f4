"""Calls, files and pickles that worked with a release still work. `tools/record_release.py` records one."""

import json
import pickle
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.processes import run_script
from tests.project.releases import samples

RELEASES = sorted(path.parent for path in Path(samples.__file__).parent.glob("*/signatures.json"))
PICKLES = {release.name: pickle.loads((release / "pickles.pickle").read_bytes()) for release in RELEASES}
PUBLIC = dict(samples.public_names())

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def assert_same(old, new):
    assert type(old) is type(new)
    if isinstance(old, dict):
        assert_same(list(old.items()), list(new.items()))
    elif isinstance(old, tuple | list):
        for pair in zip(old, new, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(old, new, strict=True)


def takes_every_call(old, new):
    """Positions and keywords are kept, and whatever a call could leave out it still can."""
    places = [p[:2] for p in old if p[1].startswith("POSITIONAL")]
    was_optional, is_optional = ({(name, kind): optional for name, kind, optional in ps} for ps in (old, new))
    return (
        places == [p[:2] for p in new[: len(places)]]
        and was_optional.keys() <= is_optional.keys()
        and all(optional or was_optional.get(key) is False for key, optional in is_optional.items())
    )


def test_the_first_release_is_recorded():
    assert PICKLES["7d1b9a2"]["objects"].keys() <= samples.SAMPLES.keys()


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda x, y=1, more=2, *, z=0, also=3: None, True),
        (lambda x=0, y=1, *, z=0: None, True),
        (lambda y=1, x=0, *, z=0: None, False),
        (lambda x, y, *, z=0: None, False),
        (lambda x, *, y=1, z=0: None, False),
        (lambda x, y=1: None, False),
        (lambda x, y=1, *, z=0, needed: None, False),
    ],
)
def test_a_change_that_breaks_a_call_is_told_from_one_that_does_not(changed, is_compatible):
    old = samples.parameters(lambda x, y=1, *, z=0: None)
    assert takes_every_call(old, samples.parameters(changed)) == is_compatible


@each_release
def test_public_names_take_the_calls_that_they_took(release):
    signatures = json.loads((release / "signatures.json").read_text("utf-8"))
    assert not signatures.keys() - PUBLIC.keys()
    now = {name: samples.parameters(PUBLIC[name]) for name in signatures}
    enum = "gradfuse.ErrorCode"  # its signature is Python's, and differs between versions
    assert not [
        name for name, old in signatures.items() if name != enum and not takes_every_call(old, now[name])
    ]


@each_release
def test_a_saved_file_loads(release):
    state = samples.training_state()
    assert_same(gf.load(release / "state.npz", like=gf.tree.zeros_like(state)), state)


@pytest.mark.parametrize(("release", "name"), [(r, name) for r in PICKLES for name in PICKLES[r]["objects"]])
def test_a_pickled_object_works_as_a_new_one_does(release, name):
    make, use = samples.SAMPLES[name]
    assert_same(use(pickle.loads(PICKLES[release]["objects"][name])), use(make()))


@each_release
def test_a_pickled_reference_is_the_public_object(release):
    references = PICKLES[release.name]["references"]
    assert not [name for name, pickled in references.items() if pickle.loads(pickled) != PUBLIC[name]]


@each_release
def test_all_that_cloudpickle_named_is_found(release):
    """Its pickles hold bytecode, which only one version of Python runs, so only their names are kept."""
    for module, names in json.loads((release / "cloudpickled_names.json").read_text("utf-8")).items():
        for name in names or ["__name__"]:
            assert reduce(getattr, name.split("."), import_module(module))


def test_a_former_module_is_found_before_gradfuse_is_imported_and_only_when_asked_for():
    error = PICKLES["7d1b9a2"]["objects"]["TransformError"]
    script = f"import pickle; print(pickle.loads({error!r}).code)"
    printed = run_script(f"""
        import subprocess
        print("gradfuse.ir.errors" in sys.modules, flush=True)
        subprocess.run([sys.executable, "-c", {script!r}], check=True)
    """)
    assert printed.split() == ["False", "NOT_SCALAR"]
    with pytest.raises(ModuleNotFoundError):
        import_module("gradfuse.never_there")
    assert not hasattr(import_module("gradfuse.tape_steps"), "never_there")
