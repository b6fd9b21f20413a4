"""Random vision-language models small enough to build in a test, and their own answers."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

_TURNS = (
    "<s>{% for m in messages %}{{ m.role | capitalize }}:"
    "{% for part in m.content %}{% if part.type == 'image' %}BEFORE<image>"
    "{% else %} {{ part.text }}{% endif %}{% endfor %}<end_of_utterance>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_SPECIAL = ["<pad>", "<s>", "<end_of_utterance>", "<image>", "<fake_token_around_image>"]
_SPECIAL += ["<global-img>", "<soft>", *(f"<row_{r}_col_{c}>" for r in (1, 2) for c in (1, 2))]
_CORPUS = [
    "User: What colour is the shape? Assistant: A B C D Answer with the letter only.\nAnswer:",
    "\n\n",
    "\n\n\n",
] * 9
_EYE = {"image_size": 16, "patch_size": 4, "hidden_size": 16, "intermediate_size": 32}
_EYE |= {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}


def _tokenizer(**names):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(_CORPUS, trainer)
    ends = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "<end_of_utterance>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **ends, **names)


def _decoder(tokenizer):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "head_dim": 8, "num_hidden_layers": 4}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return {**sizes, **ids, "initializer_range": 0.3}


def _idefics3():
    """SmolVLM's architecture. An image is four tokens, or five tiles of four."""
    tokenizer = _tokenizer()
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    images = transformers.Idefics3ImageProcessorPil(**sizes)
    config = transformers.Idefics3Config(
        vision_config=_EYE,
        text_config={"model_type": "llama", **_decoder(tokenizer)},
        image_token_id=3,
        scale_factor=2,
        pad_token_id=0,
    )
    return config, transformers.Idefics3Processor(images, tokenizer, image_seq_len=4)


def _llava():
    tokenizer = _tokenizer()
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    config = transformers.LlavaConfig(
        vision_config={"model_type": "clip_vision_model", **_EYE},
        text_config={"model_type": "llama", **_decoder(tokenizer)},
        image_token_index=3,
    )
    counting = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return config, transformers.LlavaProcessor(images, tokenizer, patch_size=4, **counting)


def _gemma3():
    """An image's tokens see each other both ways, and some layers have a sliding window."""
    names = {"boi_token": "<image>", "eoi_token": "<global-img>", "image_token": "<soft>"}
    tokenizer = _tokenizer(extra_special_tokens=names)
    images = transformers.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    windows = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
    config = transformers.Gemma3Config(
        vision_config=_EYE,
        text_config={**_decoder(tokenizer), **windows},
        mm_tokens_per_image=4,
        boi_token_index=3,
        eoi_token_index=5,
        image_token_index=6,
    )
    return config, transformers.Gemma3Processor(images, tokenizer, image_seq_length=4)


def tiny_vision_model(folder, kind="idefics3"):
    config, processor = {"idefics3": _idefics3, "llava": _llava, "gemma3": _gemma3}[kind]()
    processor.chat_template = _TURNS.replace("BEFORE", "{{ '\n' }}" if kind == "gemma3" else "")
    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(0)
    module = transformers.AutoModelForImageTextToText.from_config(config)
    for name, weight in module.named_parameters():
        # As they start, these would pass on little or nothing of the image.
        if "projector" in name or "connector" in name:
            torch.nn.init.normal_(weight, std=0.3)
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


class Library:
    """A model as transformers runs it, one unpadded conversation at a time."""

    def __init__(self, folder, **settings):
        auto = transformers.AutoModelForImageTextToText
        self.module = auto.from_pretrained(folder, **settings).eval()
        self.processor = transformers.AutoProcessor.from_pretrained(folder)

    def inputs(self, messages, reply=""):
        turns = [
            {
                "role": turn.role,
                "content": [
                    *[{"type": "image"}] * len(turn.images),
                    {"type": "text", "text": turn.content},
                ],
            }
            for turn in messages
        ]
        text = self.processor.apply_chat_template(turns, add_generation_prompt=True) + reply
        images = [image.opened().convert("RGB") for turn in messages for image in turn.images]
        return self.processor(
            text=[text],
            images=[images] if images else None,
            add_special_tokens=False,
            return_tensors="pt",
        )

    @torch.no_grad()
    def logprob(self, messages, reply):
        start = self.inputs(messages)["input_ids"].shape[1]
        inputs = self.inputs(messages, f" {reply}")
        logprobs = self.module(**inputs).logits[0, start - 1 : -1].log_softmax(-1)
        return logprobs.gather(1, inputs["input_ids"][0, start:, None]).sum().item()

    def written(self, messages, count):
        inputs = self.inputs(messages)
        ids = self.module.generate(**inputs, max_new_tokens=count, do_sample=False)
        new = ids[0, inputs["input_ids"].shape[1] :]
        return self.processor.decode(new, skip_special_tokens=True).strip()
