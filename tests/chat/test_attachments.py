import json

import pytest

from workbench.chat.attachments import Attachments
from workbench.chat.conversation import Attachment, Conversation, Entry, read_conversation
from workbench.core.progress import no_progress
from workbench.errors import NotAllowedError, WorkbenchError
from workbench.settings import Settings

ASKED = Conversation(messages=(Entry("user", "When?"),), documents=(Attachment("hours.md", "a" * 64),))


def attachments(folder, **settings):
    return Attachments(Settings(data_dir=str(folder / "data"), cache_dir=str(folder / "cache"), **settings))


@pytest.mark.parametrize("profile", ["public", "kiosk"])
def test_only_the_local_profile_takes_documents(tmp_path, profile):
    with pytest.raises(NotAllowedError):
        attachments(tmp_path, profile=profile).add("hours.md", b"Open at nine.")
    with pytest.raises(NotAllowedError):
        attachments(tmp_path, profile=profile).ask(ASKED, no_progress)


def test_a_conversation_from_another_server_names_its_missing_document(tmp_path):
    with pytest.raises(WorkbenchError, match=r"hours\.md is not on this server"):
        attachments(tmp_path).ask(read_conversation(ASKED.to_json()), no_progress)


def test_an_id_cannot_be_a_path():
    saved = json.loads(ASKED.to_json())
    saved["documents"][0]["id"] = ".."
    with pytest.raises(WorkbenchError, match="not a conversation"):
        read_conversation(json.dumps(saved))


@pytest.mark.slow
def test_a_file_is_kept_under_its_last_name_and_only_if_it_can_be_read(tmp_path):
    kept = attachments(tmp_path)
    attachment, omissions = kept.add("../../hours.md", b"Open at nine.")
    with pytest.raises(WorkbenchError, match=r"a\.pdf is damaged"):
        kept.add("a.pdf", b"nothing")
    assert omissions == []
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [
        tmp_path / "data/attachments" / attachment.id / "hours.md"
    ]
