import pytest

from rankone.bench import harness, limits


@pytest.fixture
def unmeasured_machine(monkeypatch):
    """The limits take longer to measure than small cases take to check."""
    for name in ("fma_peak", "stream_time", "share_of_cores"):
        monkeypatch.setattr(limits, name, lambda *arguments: 1.0)
    monkeypatch.setattr(harness, "settle", lambda: None)
