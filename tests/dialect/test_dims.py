import operator

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dim_text, dims

M, N, SIGNED = dims.symbol("m"), dims.symbol("n"), dims.data_symbol(0, signed=True)

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=60)

# Each operation on dimensions, and the same on integers.
OPERATIONS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (operator.floordiv, operator.floordiv),
    "mod": (operator.mod, operator.mod),
    "ceildiv": (dims.ceildiv, lambda a, b: -(-a // b)),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "less": (dims.less, operator.lt),
    "less_equal": (dims.less_equal, operator.le),
    "equal": (dims.equal, operator.eq),
    "select": (lambda a, b: dims.select(dims.less(a, 2), a, b), lambda a, b: a if a < 2 else b),
}

# A tree is a dimension, or an operation's name and two trees.
leaves = st.sampled_from([M, N, SIGNED]) | st.integers(-4, 8)
trees = st.recursive(
    leaves, lambda parts: st.tuples(st.sampled_from(list(OPERATIONS)), parts, parts), max_leaves=5
)
assignments = st.fixed_dictionaries(
    {M: st.integers(0, 12), N: st.integers(0, 12), SIGNED: st.integers(-12, 12)}
)


def evaluate(tree, values):
    """The tree as a dimension, and the integer that Python makes of it."""
    if not isinstance(tree, tuple):
        return tree, values.get(tree, tree)
    name, *operands = tree
    (left, a), (right, b) = (evaluate(operand, values) for operand in operands)
    if (name in ("floordiv", "mod") and b == 0) or (name == "ceildiv" and b <= 0):
        return left, a
    on_dims, on_integers = OPERATIONS[name]
    return on_dims(left, right), int(on_integers(a, b))


@pytest.mark.parametrize("name", OPERATIONS)
@repeatable
@given(trees, trees, assignments)
def test_operation_agrees_with_integers(name, left, right, values):
    dim, expected = evaluate((name, left, right), values)
    assert dims.substitute(dim, values) == expected


@settings(repeatable, max_examples=300)
@given(trees, assignments)
def test_bounds_hold_the_value(tree, values):
    dim, value = evaluate(tree, values)
    low, high = dims.bounds(dim)
    assert low <= value <= high


@settings(repeatable, max_examples=300)
@given(trees, assignments)
def test_text_reads_back_with_the_same_value(tree, values):
    dim, value = evaluate(tree, values)
    assert dims.substitute(dim_text.decode(dim_text.encode(dim)), values) == value


@settings(repeatable, max_examples=300)
@given(trees, assignments)
@example(("min", ("min", M, 5), 2), {M: 0, N: 0, SIGNED: 0})
def test_text_reads_back_as_the_same_dimension(tree, values):
    dim, _ = evaluate(tree, values)
    assert dim_text.decode(dim_text.encode(dim)) == dim


@pytest.mark.parametrize(("m", "n", "expected"), [(1, 5, 5), (5, 1, 5), (5, 5, 5), (1, 0, 0)])
def test_broadcast_is_the_size_that_is_not_one(m, n, expected):
    assert dims.substitute(dims.broadcast(M, N), {M: m, N: n}) == expected


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("(n - 1) // 2 + 1", "(n + 1) // 2"),
        ("n // 2 // 2", "n // 4"),
        ("(4 * n + 2) // 2", "2 * n + 1"),
        ("(2 * n + 1) // 4", "n // 2"),
        ("m * n // n", "m"),
        ("(m + 1) * (m - 1)", "m * m - 1"),
        ("min(m, min(n, m))", "min(n, m)"),
        ("max(n, 0)", "n"),
        ("min(n // 2, n)", "n // 2"),
        ("max(n - min(n, 3), 0)", "n - min(n, 3)"),
        ("m == n", "n == m"),
        ("n < n + 1", "1"),
        ("broadcast(n, 1)", "n"),
    ],
)
def test_equal_dimensions_have_one_form(text, same):
    assert dim_text.parse(text) == dim_text.parse(same)


@pytest.mark.parametrize("text", ["0 < n", "m == n", "_v0 < 0", "n // 2 * 2 == n", "n // 2 < n"])
def test_condition_that_depends_on_values_stays_open(text):
    condition = dim_text.parse(text)
    with pytest.raises(TypeError, match="not known at compile time"):
        bool(condition)


@pytest.mark.parametrize(
    "name",
    ["batch size", "n + 1", "7", "_0", "_v0", "lambda", "None", "min", "E", "it's", "größe", ""],
)
def test_odd_name_stays_one_symbol(name):
    symbol = dims.symbol(name)
    assert dims.is_symbol(symbol)
    assert not dims.is_data_symbol(symbol)
    assert dim_text.display(symbol) == name
    assert dim_text.parse(str((symbol + 1) // 2)) == (symbol + 1) // 2


@repeatable
@given(st.text())
def test_any_name_reads_back(name):
    assert dim_text.display(dim_text.decode(dim_text.encode(dims.symbol(name)))) == name


@pytest.mark.parametrize("text", ["", "n +", "n / 2", "n ** 2", "1.5", "abs(n)", "n.real", "min()"])
def test_other_python_is_refused(text):
    with pytest.raises(IllFormed, match="cannot read the dimension"):
        dim_text.parse(text)


def test_division_by_zero_is_refused():
    with pytest.raises(IllFormed, match="divided by zero"):
        N // 0
