# Learn a game from a teacher's corrections. The teacher may also be a model, or left out.
kind: agent
model: HuggingFaceTB/SmolLM2-135M-Instruct
out: runs/agent
environment: boxes
teacher: python:rules.py:tutor
adapter: {name: lora, layers: 10}
rounds: 3
episodes: 8
held_out_episodes: 32
max_steps: 3
max_tokens: 16
batch_size: 4
training: {learning_rate: 2e-3, steps: 20}
