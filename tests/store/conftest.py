import os
import uuid
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import create_engine, make_url, text

from trellisd.store import ModelStore


@pytest.fixture
def postgres_url():
    """A PostgreSQL URL whose tables go in a schema of their own."""
    given = os.environ.get("TRELLISD_TEST_DATABASE_URL")
    if not given:
        pytest.skip("TRELLISD_TEST_DATABASE_URL is not set")
    url, schema = make_url(given), f"test_{uuid.uuid4().hex}"
    engine = create_engine(url.set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        connection.execute(text(f"CREATE SCHEMA {schema}"))
    yield url.update_query_dict({"options": f"-csearch_path={schema}"}).render_as_string(False)
    with engine.begin() as connection:
        connection.execute(text(f"DROP SCHEMA {schema} CASCADE"))
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/models.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def open_store():
    """Opens stores that are closed after the test, and that wait out a slow machine."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(
            closing(ModelStore(url, **{"timeout": 60, **options}))
        )
