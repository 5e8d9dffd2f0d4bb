import pytest

from tests.deployments.testbed import Lab


@pytest.fixture
def lab(project):
    made = Lab(project.folder)
    yield made
    made.close()
