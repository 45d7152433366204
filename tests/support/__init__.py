"""What the tests share: a bare protocol client, record batches, and drivers for real clients."""

import pytest

pytest.register_assert_rewrite("support.calls", "support.cluster", "support.shell", "support.wire")
