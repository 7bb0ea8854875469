import pytest

from rltrack.store.secrets import redact


@pytest.mark.parametrize("user", ["", "ann", "ann@example.com"])
@pytest.mark.parametrize("password", ["hunter2", "a b", "p@ss", "x:y/z"])
def test_a_password_is_starred(user, password):
    assert redact(f"at db://{user}:{password}@host:1/db now") == f"at db://{user}:***@host:1/db now"


def test_a_password_in_a_query_is_starred_and_a_port_is_not():
    assert redact("db://host:1/x?password=abc&user=ann") == "db://host:1/x?password=***&user=ann"
