import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrack import InputError
from rltrack.config.ranges import Choice, Interval, parse_range
from rltrack.config.schema import parse_duration, parse_seeds
from rltrack.config.yaml_io import dump_yaml, parse_yaml
from rltrack.core.options import parse_number

positive = st.floats(1e-12, 1e12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | positive | st.text("aé :#-'\"1e.\n", max_size=6),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner),
    max_leaves=8,
)


@pytest.mark.parametrize("text", ["5e4", "5E+4", "50_000", "50k", "50 K", "0.05M", "50000.0"])
def test_numbers_as_people_type_them(text):
    assert (parse_number(text), type(parse_number(text))) == (50_000, int)


@pytest.mark.parametrize("text", ["", "k", "nan", "inf", "1e99999", "50,000", "2**8", "1/3"])
def test_what_is_no_number(text):
    assert parse_number(text) is None


@given(positive)
def test_a_float_survives_as_text(number):
    assert parse_number(repr(number)) == number


@given(st.lists(st.integers(0, 2**31 - 1), min_size=1, unique=True))
def test_seeds_keep_their_order(seeds):
    assert parse_seeds(", ".join(map(str, seeds))) == parse_seeds(seeds) == seeds


@given(st.integers(0, 10**6), st.integers(0, 999))
def test_a_span_of_seeds_includes_its_ends(first, more):
    assert parse_seeds(f"{first}-{first + more}") == list(range(first, first + more + 1))


@pytest.mark.parametrize("seeds", ["", "4-0", "-1", "1,1", "0-1000", "1.5", True, [], 2**31])
def test_bad_seeds(seeds):
    with pytest.raises(ValueError, match="should"):
        parse_seeds(seeds)


def test_durations():
    assert [parse_duration(t) for t in (90, "90s", "1.5 min", "1H30m")] == [90, 90, 90, 5400]
    for text in ("soon", "0", "-5", "2 weeks"):
        with pytest.raises(ValueError, match="length of time"):
            parse_duration(text)


@given(st.lists(positive, min_size=2, max_size=2, unique=True).map(sorted))
def test_an_interval_keeps_its_ends(ends):
    assert parse_range(f"LOG( {ends[0]!r},{ends[1]!r} )") == Interval(*ends, True, False)


def test_whole_ranges_and_choices():
    assert parse_range("logint(1k, 5e4)") == Interval(1000, 50_000, True, True)
    wanted = Choice([[64, 64], [256], "relu", 0.001, None])
    assert parse_range("choice([64, 64], [256], relu, 1e-3, null)") == wanted


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("uniform(1, 1)", "is empty"),
        ("log(0, 1)", "above zero"),
        ("int(1, 2.5)", "whole numbers"),
        ("choice()", "one or more"),
        ("choice(1, 1)", "each once"),
        ("unifrom(0, 1)", "Did you mean 'uniform'"),
        ("uniform(0, __import__('os').getpid())", "two numbers"),
        ("log(1e-4", "in quotes"),
        (0.5, "not a range"),
    ],
)
def test_bad_ranges(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_range(text)


@given(st.sampled_from(["log", "int", "choice"]), st.text("0123456789e.,-_k[]{}:*&! ", max_size=12))
def test_any_text_is_a_range_or_is_refused(kind, text):
    try:
        assert parse_range(f"{kind}({text})").examples()
    except InputError as error:
        assert str(error)  # noqa: PT017


@given(values)
def test_yaml_reads_what_it_writes(value):
    assert parse_yaml(dump_yaml({"key": value}), "text").data == {"key": value}
