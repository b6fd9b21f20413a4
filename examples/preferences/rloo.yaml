# Learn to be brief, while another process writes the next round's replies.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: data/pairs.jsonl
out: runs/rloo
objective:
  name: rloo
  reward: python:rules.py:brevity
  max_tokens: 24
  lag: 1
adapter: {name: lora, layers: 10}
learning_rate: 3e-3
steps: 16
audit:
  all_items: true
  checks:
    - {suite: data/held-out.jsonl, scorer: "python:rules.py:is_brief", max_tokens: 24}
