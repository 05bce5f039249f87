from infra.database_setup import SetupProvider


def test_the_dynamic_providers_import_path_is_frozen():
    assert f"{SetupProvider.__module__}.{SetupProvider.__qualname__}" == "infra.database_setup.SetupProvider"
