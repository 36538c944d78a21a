"""A tiny random Qwen3-VL, whose positions have rows and columns. Its `logits` are for a question on two pictures."""

import numpy as np

from tests.drawings import drawing

BETWEEN, QUESTION = "Now this one:", "How do they differ?"
START, PAD, END = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ '" + START + PAD + END + "' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VISION = {"hidden_size": 64, "intermediate_size": 96, "depth": 2, "num_heads": 2, "num_position_embeddings": 64}


def images():
    """Of whole cells, so that nobody resizes them."""
    return drawing(160, 96), drawing(64, 192, "blue")


def write_checkpoint(folder, smollm2, common):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    tokenizer.add_tokens([START, PAD, END, "<|video_pad|>"], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    start, pad, end, video = tokenizer.convert_tokens_to_ids([START, PAD, END, "<|video_pad|>"])
    rope = {"rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
    config = transformers.Qwen3VLConfig(
        text_config={**common, "vocab_size": len(tokenizer), "head_dim": 32, "rope_parameters": rope},
        vision_config={**VISION, "out_hidden_size": common["hidden_size"], "deepstack_visual_indexes": [0]},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=pad,
        video_token_id=video,
    )
    torch.manual_seed(0)
    model = transformers.Qwen3VLForConditionalGeneration(config).eval()
    half = [0.5] * 3
    processor = transformers.Qwen2VLImageProcessorPil(patch_size=16, image_mean=half, image_std=half)
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)

    pixels = processor(images=list(images()), return_tensors="pt")
    first, second = (START + PAD * (int(grid.prod()) // 4) + END for grid in pixels["image_grid_thw"])
    turn = {"role": "user", "content": first + BETWEEN + second + QUESTION}
    ids = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt")["input_ids"]
    with torch.inference_mode():
        logits = model(input_ids=ids, mm_token_type_ids=(ids == pad).int(), **pixels).logits
    np.save(folder / "logits.npy", logits[0, -1].numpy())
