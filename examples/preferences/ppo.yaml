# Learn to be brief, with two steps on each round's replies.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: data/pairs.jsonl
out: runs/ppo
objective:
  name: ppo
  reward: python:rules.py:brevity
  max_tokens: 24
  updates: 2
adapter: {name: lora, layers: 10}
learning_rate: 3e-3
steps: 16
audit:
  all_items: true
  checks:
    - {suite: data/held-out.jsonl, scorer: "python:rules.py:is_brief", max_tokens: 24}
