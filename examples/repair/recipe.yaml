model: HuggingFaceTB/SmolLM2-135M-Instruct
data: train.jsonl
out: tuned
adapter: {name: lora, rank: 8, layers: 15}
learning_rate: 1e-3
epochs: 2
