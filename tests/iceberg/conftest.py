import pytest

# Failed assertions in the helper show their values too.
pytest.register_assert_rewrite("shell")
