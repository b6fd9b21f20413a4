# Learn to be brief from pairs of the model's own replies, drawn from mixed logits.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: data/pairs.jsonl
out: runs/online-dpo
objective:
  name: online-dpo
  reward: python:rules.py:brevity
  max_tokens: 24
  sampler: policy-guided
adapter: {name: lora, layers: 10}
learning_rate: 3e-3
steps: 16
audit:
  all_items: true
  checks:
    - {suite: data/held-out.jsonl, scorer: "python:rules.py:is_brief", max_tokens: 24}
