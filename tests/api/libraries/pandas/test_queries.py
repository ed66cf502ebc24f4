"""`@name` in a query is the user's variable."""

import pytest

import gradfuse as gf
from tests.helpers.agreement import refused

pd = pytest.importorskip("pandas")
TABLE = pd.DataFrame({"v": [1.0, 2.0, 4.0], "who": ["a@b", "c", "a@b"]})
limit = 1.5


def by_global(x, df):
    return x * df.query("v > @limit").v.sum()


def by_local(x, df):
    args = [1.0, limit + 0.5]  # a name that gradfuse's own frames have too
    return x * df.query(f"v in @args and v < {limit + 9}").v.sum() + len(args)


def beside_traced_values(x, df):
    return df.assign(w=df.v * x).query("v > @limit and who == 'a@b' or v == @limit - 0.5").w.sum()


def by_eval(x, df):
    return x * df.eval("v * @limit").sum()


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("f", [by_global, by_local, beside_traced_values, by_eval])
def test_a_query_reads_the_users_variables(f, passed, monkeypatch):
    args, g = ((TABLE,), f) if passed else ((), lambda x: f(x, TABLE))
    compiled = gf.Jit(gf.Grad(g))
    for value in (1.5, 3.5, 2.5):
        monkeypatch.setitem(globals(), "limit", value)
        assert compiled(2.0, *args) == (g(2.0, *args), g(3.0, *args) - g(2.0, *args))


def test_variables_that_the_source_does_not_show_are_refused():
    text = "v > @limit"
    assert "local_dict" in refused(gf.Grad(lambda x: x * TABLE.query(text).v.sum()), 1.0).hint
    assert gf.Grad(lambda x: x * TABLE.query(text, local_dict={"limit": limit}).v.sum())(1.0).grads == 6
    assert refused(gf.Grad(lambda x: x * pd.eval("limit + 1")), 1.0).code is gf.ErrorCode.UNSUPPORTED_OP
