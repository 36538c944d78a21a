"""Small models and media files for the tests of counting."""

import json

import av
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from workbench.models.fetch import fetch_tokenizer
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef
from workbench.settings import Settings

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MARKERS = (
    "<bos> <eos> <|image_pad|> <|video_pad|> <|vision_start|> <|vision_end|> <image> <video> <start_of_image> "
    "<end_of_image> <image_soft_token> [IMG] [IMG_BREAK] [IMG_END] <img> </img> <IMG_CONTEXT> "
    "<|image|> <|video|> <|image> <image|> <|IMAGE_START|> <|IMAGE_PLACEHOLDER|> <|IMAGE_END|> "
    "</image> <slice> </slice> <image_id> </image_id> <|image_start|> <|image_end|> <|img_thumbnail|>"
)


def tokenizer_folder(repo):
    return fetch_tokenizer(locate(HubRef(repo), Hub.from_settings(Settings()), need_weights=False))


def parts_template(image, video=""):
    """A template that, like LLaVA's, understands only lists of parts."""
    return (
        "{{ bos_token }}{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% elif part.type == 'video' %}}{video}"
        "{% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}\n\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )


def write_model(folder, template=None, **configs):
    """A folder whose tokenizer makes a token of each byte and marker, and adds a BOS."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS.split())
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 256)])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<bos>", "eos_token": {"content": "<eos>", "__type": "AddedToken"}, "chat_template": template}
    for name, config in {"tokenizer_config": named, **configs}.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return folder


def write_photo(path, size=(64, 48), orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", size, "teal").save(path, exif=exif)
    return path


def write_video(path, size=(64, 48), frames=30, fps=10, rotation=0, **muxing):
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream("mpeg4", rate=fps, width=size[0], height=size[1])
        if rotation:
            stream.set_display_rotation(rotation)
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", size, "teal"))))
        container.mux(stream.encode())
    return path
