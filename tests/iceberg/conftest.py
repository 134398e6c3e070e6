import pytest

# Failed assertions in the helpers show their values too.
pytest.register_assert_rewrite("shell", "lake")


@pytest.fixture
def lake(tmp_path_factory):
    from lake import Lake

    # The folder is not named after the test, whose words the messages are searched for.
    return Lake(tmp_path_factory.mktemp("lake"))
