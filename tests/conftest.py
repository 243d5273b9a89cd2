# The server comes first: importing it moves Prefect's home to a temporary folder.
pytest_plugins = ["tests.server", "tests.postgres", "tests.shop"]
