"""A toy language model with a word for each token, for claims that need many training runs."""

import json

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from assay.core.messages import user_turn
from assay.models.spec import ModelSpec
from assay.stats.single_look import t_interval
from assay.training.learner import Learner


def toy_model(folder, words, seed, width=64, splitter=pre_tokenizers.WhitespaceSplit, window=32):
    vocabulary = {word: at for at, word in enumerate(["<pad>", "</s>", "<unk>", *words])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = splitter()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=window,
        pad_token_id=0,
        bos_token_id=None,
        eos_token_id=1,
    )
    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(seed)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def rows_file(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def logprobs(folder, exchanges):
    """Of each (prompt, reply), with the reply's end; and by token, its own and the likeliest's."""
    learner = Learner(ModelSpec(model=str(folder)))
    learner.load()
    with torch.no_grad():
        found = learner.replies([learner.encoder.encode(user_turn(x), y) for x, y in exchanges])
    own, top = found.logprobs, found.logits.log_softmax(-1).amax(-1)
    return found.sums(own).cpu().double().numpy(), own.mean().item(), top.mean().item()


def mean_and_range(values):
    return f"{sum(values) / len(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def toy_encoder(folder, words, kind=transformers.BertModel):
    """A random BERT, to make detectors from."""
    special = {f"{name}_token": f"[{name}]" for name in ("pad", "unk", "mask")}
    vocabulary = {word: at for at, word in enumerate([*special.values(), *words])}
    core = Tokenizer(models.WordLevel(vocabulary, special["unk_token"]))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=2, **sizes)
    kind(config).save_pretrained(folder)
    return folder


def over_seeds(values):
    """The mean, with a 95% interval where the seeds differ."""
    ends = t_interval(np.array(values, float), (0.025, 0.025)) if np.ptp(values) > 0 else None
    return f"{np.mean(values):.3f}" + (f" ({ends[0]:.3f} to {ends[1]:.3f})" if ends else "")


def summarise(trials):
    """Each trial maps an arm to its figures by name."""
    for arm, figures in trials[0].items():
        cells = (f"{x} {over_seeds([each[arm][x] for each in trials])}" for x in figures)
        print(f"{arm}: {'; '.join(cells)}", flush=True)
