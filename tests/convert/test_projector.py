"""A vision model's projector stays with it: in the cache, from the hub, beside variants and in bundles."""

import pytest

from tests.convert.tiny import write_decoder, write_vision_model
from tests.mock_hub import running_hub
from workbench.convert import quantize
from workbench.convert.cache import cached_gguf
from workbench.convert.resolve import runnable_gguf
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.llama.model import Model
from workbench.models.hub import Hub
from workbench.models.identify import projector_of
from workbench.models.inventory import list_models, remove_model
from workbench.models.locate import find_model, locate
from workbench.models.refs import parse_ref
from workbench.models.store import variants_folder
from workbench.prompts.templates import ChatTemplate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return write_vision_model(tmp_path_factory.mktemp("vision") / "seeing")


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hf") as server:
        yield server


def test_smolvlm_ends_its_turns_as_its_template_does(vision_gguf):
    model = Model(vision_gguf, vocabulary_only=True)
    assert model.token_text(model.eos_id) == "<end_of_utterance>"
    prompt = ChatTemplate(model.chat_template).render(
        [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    )
    assert prompt == "<|im_start|>User: Hello<end_of_utterance>\nAssistant:"
    assert locate(parse_ref(vision_gguf), Hub()).projector.path == projector_of(vision_gguf)


def test_a_lost_projector_is_made_again(seeing, settings):
    projector_of(cached_gguf(seeing, settings.cache, name="seeing")).unlink()
    assert projector_of(cached_gguf(seeing, settings.cache, name="seeing"))


def test_a_hub_gguf_brings_one_projector_and_then_needs_no_network(seeing, settings, hub):
    converted = cached_gguf(seeing, settings.cache, name="seeing")
    eyes = projector_of(converted).read_bytes()
    hub.repos["acme/m"] = {"m-Q8_0.gguf": converted.read_bytes(), "mmproj-BF16.gguf": eyes, "mmproj-F16.gguf": eyes}
    for _ in range(2):
        hub.requests.clear()
        model = runnable_gguf(find_model(parse_ref("acme/m"), settings), settings)
    assert hub.requests == []
    assert sorted(path.name for path in model.parent.iterdir()) == ["m-Q8_0.gguf", "mmproj-F16.gguf"]


def test_each_variant_keeps_a_projector_that_no_other_model_takes(seeing, settings, hub, tmp_path):
    write_decoder(tmp_path / "blind")  # as wide as the vision model
    (folder := variants_folder(settings.cache)).mkdir(parents=True)
    quantize(seeing, ["q4_0", "q5_0"], folder, settings=settings)
    quantize(tmp_path / "blind", "q4_0", folder, settings=settings)
    kinds = {model.name: model.kind for model in list_models(settings) if model.origin == "variant"}
    assert kinds == {"seeing-Q4_0.gguf": "vision", "seeing-Q5_0.gguf": "vision", "blind-Q4_0.gguf": "chat"}
    remove_model("seeing-Q4_0.gguf", settings)
    quantize(tmp_path / "blind", "q5_0", folder / "seeing-Q5_0.gguf", overwrite=True, settings=settings)
    assert sorted(path.name for path in folder.iterdir()) == ["blind-Q4_0.gguf", "seeing-Q5_0.gguf"]


def test_a_bundle_carries_the_projector(seeing, settings, tmp_path):
    bundled = add_model(parse_ref(seeing), tmp_path / "bundle", settings, no_progress)
    converted = cached_gguf(seeing, settings.cache, name="seeing")
    assert projector_of(bundled).read_bytes() == projector_of(converted).read_bytes()
