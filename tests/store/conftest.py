import os
import uuid
from contextlib import ExitStack, closing

import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

from trellisd.store import ModelStore


@pytest.fixture
def postgres():
    """An administrator's connection."""
    given = os.environ.get("TRELLISD_TEST_DATABASE_URL")
    if not given:
        pytest.skip("TRELLISD_TEST_DATABASE_URL is not set")
    url = make_url(given).set(drivername="postgresql+psycopg")
    with create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect() as admin:
        yield admin


@pytest.fixture
def postgres_url(postgres):
    """A PostgreSQL URL whose tables go in a schema of their own."""
    schema = f"test_{uuid.uuid4().hex}"
    postgres.execute(text(f"CREATE SCHEMA {schema}"))
    url = postgres.engine.url.update_query_dict({"options": f"-csearch_path={schema}"})
    yield url.render_as_string(False)
    postgres.execute(text(f"DROP SCHEMA {schema} CASCADE"))


@pytest.fixture
def new_database(postgres):
    """Makes a PostgreSQL database, each time in place of the last, and gives its URL."""
    name = f"test_{uuid.uuid4().hex}"
    drop = text(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def create(encoding="UTF8"):
        postgres.execute(drop)
        options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
        postgres.execute(text(f"CREATE DATABASE {name} {options}"))
        return postgres.engine.url.set(database=name).render_as_string(False)

    yield create
    postgres.execute(drop)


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
