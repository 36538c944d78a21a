from workbench.core.progress import no_progress
from workbench.engines.documents.parts import prepare_parts
from workbench.settings import Settings


def test_only_one_of_an_indexs_servers_gets_the_key():
    models = {"embedder": "http://127.0.0.1:1/v1", "writer": "http://127.0.0.1:2/v1"}
    for listed, keys in (((), ["secret", None]), ((models["writer"],), [None, "secret"])):
        parts = prepare_parts(models, Settings(remote_key="secret", models=listed), no_progress, {})
        assert [part.settings.remote_key for part in parts.values()] == keys
