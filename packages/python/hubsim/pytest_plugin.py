"""pytest loads this by itself: an emulator for each worker, and a namespace for each test."""

from collections.abc import Iterator

import pytest

from . import Emulator, HubsimError, Namespace

_NAMESPACE = pytest.StashKey[Namespace]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("hubsim_config", "a Config.json that each test's namespace is made from")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hubsim(config): make the namespace from this Config.json")


@pytest.fixture(scope="session")
def emulator() -> Iterator[Emulator]:
    """The hubsim that `HUBSIM_ADMIN` names, or else one of this process's own."""
    try:
        running = Emulator.start_or_join()
    except HubsimError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with running:
        yield running


@pytest.fixture
def namespace(emulator: Emulator, request: pytest.FixtureRequest) -> Iterator[Namespace]:
    """An Event Hubs namespace and a Blob account that no other test sees."""
    if not isinstance(emulator, Emulator):
        pytest.fail(
            "`namespace` needs hubsim's fixture `emulator`, and another has that name",
            pytrace=False,
        )
    config = request.config.getini("hubsim_config")
    if marker := request.node.get_closest_marker("hubsim"):
        config = marker.args[0] if marker.args else marker.kwargs.get("config", config)
    with emulator.create_namespace(request.config.rootpath / config if config else None) as own:
        request.node.stash[_NAMESPACE] = own
        yield own


# Before the report is made. pytest shows the section only for a test that has failed.
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.excinfo and (own := item.stash.get(_NAMESPACE, None)):
        lines = [line for line in own.emulator.log.splitlines() if own.name in line]
        item.add_report_section(call.when, "hubsim log", "\n".join(lines))
