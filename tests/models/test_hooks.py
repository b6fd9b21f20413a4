import pytest
import torch
import transformers

from assay.models.local import hooks

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 30,
}


@pytest.mark.parametrize(
    ("family", "sizes", "head_size", "layers"),
    [
        ("llama", SIZES, 4, 7),
        ("qwen2", SIZES, 4, 7),
        ("qwen3", SIZES | {"head_dim": 8}, 8, 7),
        ("gemma2", SIZES | {"head_dim": 6}, 6, 7),
        ("gpt2", {"n_embd": 16, "n_layer": 3, "n_head": 4, "vocab_size": 30}, 4, 4),
    ],
)
def test_layers_and_heads_are_found_and_a_head_can_be_silenced(family, sizes, head_size, layers):
    config = transformers.AutoConfig.for_model(family, **sizes, initializer_range=0.5)
    module = transformers.AutoModelForCausalLM.from_config(config).eval()
    found = hooks.heads(module)
    assert [(each.count, each.size) for each in found] == [(4, head_size)] * 3
    assert len(hooks.block_layers(module)) == len(hooks.linear_layers(module)) == 3 * layers
    assert len(hooks.block_layers(module, 1)) == layers

    def silence(block, values):
        return values * torch.tensor([1, 1, 0, 1])[:, None] if block == 1 else None

    ids = torch.tensor([[3, 4, 5]])
    with torch.no_grad():
        whole = module(ids).logits
        with hooks.editing_heads(module, silence), hooks.recording(hooks.blocks(module)) as seen:
            edited = module(ids).logits
        assert torch.equal(module(ids).logits, whole)
        hooks.weight_of(found[1].output)[:, 2 * head_size : 3 * head_size] = 0
        assert torch.allclose(module(ids).logits, edited, atol=1e-5)
    assert not torch.allclose(edited, whole, atol=1e-3)
    assert [each.shape for each in seen.values()] == [(1, 3, 16)] * 3
