from tests.convert.conftest import pristine, settings, tiny  # noqa: F401
