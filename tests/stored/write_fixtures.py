"""Writes the files in a version's folder, with the release that is first on the import path.

The files in v1/ were written by 6c7e462 and must never be written again. With that commit checked out in RELEASE:

    cd RELEASE && HF_HUB_OFFLINE=1 PYTHONPATH=. python THIS_FILE OUTPUT_FOLDER

The model has random weights, so its replies are noise. Its tokenizer also stands in for the first preset's, which
keeps the bundle small.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.convert.tiny import write_decoder
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.service import ChatService
from workbench.deploy.bundle import write_bundle
from workbench.engines.events import Finished, Text
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings
from workbench.tokens.presets import PRESETS


def converse(chat):
    conversation = Conversation("Answer briefly. 简短回答。")
    for question in ("Name a river.", 'And a "lake"?\n🙂'):
        conversation = conversation.plus(Entry("user", question))
        request = ChatRequest(messages=conversation.turns(), sampling=Sampling(temperature=0), max_tokens=6)
        events = list(chat.submit(request))
        text = "".join(event.text for event in events if isinstance(event, Text))
        [stats] = [event for event in events if isinstance(event, Finished)]
        conversation = conversation.plus(Entry("assistant", text, model="tiny", stats=stats))
    # The fields that a model this small never fills.
    unusual = {"reasoning": "Seas are salty.", "dropped_messages": 2, "notice": "Stopped.", "error": "Unloaded."}
    return conversation.plus(Entry("user", "A sea?")).plus(Entry("assistant", "The", **unusual))


def write(output, scratch):
    model, mirror = scratch / "tiny", scratch / "mirror"
    write_decoder(model, hidden_size=32, intermediate_size=32, num_hidden_layers=1, tie_word_embeddings=True)
    shutil.copytree(model, mirror / PRESETS[0].repo, ignore=shutil.ignore_patterns("*.safetensors"))
    chosen = {"title": "展厅 kiosk", "system_prompt": "Be kind.", "language": "zh", "idle_seconds": 45, "context": 256}
    settings = Settings(cache_dir=str(scratch / "cache"), hub_mirror=str(mirror), device_name="Board", **chosen)
    write_bundle(scratch / "bundle", [str(model)], settings)
    shutil.make_archive(output / "bundle", "xztar", scratch, "bundle")
    shutil.copyfile(scratch / "bundle" / "workbench.yaml", output / "workbench.yaml")
    with ChatService(settings) as chat:
        chat.load(str(model))
        (output / "conversation.json").write_text(converse(chat).to_json(), encoding="utf-8")
        (output / "steplog.jsonl").write_bytes(chat.step_log())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Path(sys.argv[1]), Path(folder))
